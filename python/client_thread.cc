#include "python/client_thread.h"

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <utility>

#include "python/values.h"

namespace fedagg::python {

// The Client that the SDK sees. Each method posts a request, and waits for the response.
class ClientThread::ProxyClient final : public Client {
 public:
  Result<ScalarMap> Properties() override {
    return FEDAGG_TRY(PostAndWait({Request::Kind::kProperties})).values;
  }

  void OnAppSettings(const ScalarMap& settings) override { app_settings_ = settings; }

  Result<ScalarMap> Plan() override {
    return FEDAGG_TRY(PostAndWait({Request::Kind::kPlan})).values;
  }

  Result<Model> Parameters() override {
    Response response = FEDAGG_TRY(PostAndWait({Request::Kind::kParameters}));
    return *std::move(response.model);
  }

  Result<FitResult> Fit(Model model, const ScalarMap& config) override {
    Response response = FEDAGG_TRY(PostAndWait({Request::Kind::kFit, std::move(model), config}));
    return FitResult{*std::move(response.model), response.examples, std::move(response.values)};
  }

  // Python code may keep or change the model, so it gets a copy here and in DeliverModel.
  Result<Evaluation> Evaluate(const Model& model, const ScalarMap& config) override {
    Model copy = FEDAGG_TRY(model.Copy());
    Response response =
        FEDAGG_TRY(PostAndWait({Request::Kind::kEvaluate, std::move(copy), config}));
    return Evaluation{response.loss.value_or(0), response.examples, std::move(response.values),
                      response.loss.has_value()};
  }

  // The adapter in _adapter.py has already removed what must stay at the site.
  bool MayShare(const Error& /*error*/) const override { return true; }

  void Run(ClientOptions options, bool wants_models) {
    options.keep_going = [this] {
      const std::lock_guard lock(mutex_);
      return !closed_;
    };
    if (wants_models) {
      options.on_model = [this](const Model& model, const ModelInfo& info) {
        ValueOf<std::runtime_error>(DeliverModel(model, info));
      };
    }
    Status outcome = RunClient(options, *this);
    const std::lock_guard lock(mutex_);
    outcome_ = std::move(outcome);
    changed_.notify_all();
  }

  std::optional<Request> NextRequest(TimePoint deadline) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [this] { return request_ || outcome_; });
    return std::exchange(request_, std::nullopt);
  }

  void Respond(Result<Response> response) {
    const std::lock_guard lock(mutex_);
    response_ = std::move(response);
    changed_.notify_all();
  }

  std::optional<Status> outcome() const {
    const std::lock_guard lock(mutex_);
    return outcome_;
  }

  void Close() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    request_.reset();
    changed_.notify_all();
    changed_.wait(lock, [this] { return outcome_.has_value(); });
  }

 private:
  Result<Response> DeliverModel(const Model& model, const ModelInfo& info) {
    Model copy = FEDAGG_TRY(model.Copy());
    return PostAndWait({Request::Kind::kOnModel, std::move(copy), {}, info});
  }

  Result<Response> PostAndWait(Request request) {
    request.app_settings = app_settings_;
    std::unique_lock lock(mutex_);
    if (!closed_) request_ = std::move(request);
    changed_.notify_all();
    changed_.wait(lock, [this] { return response_ || closed_; });
    if (closed_) return Fail("it was interrupted");
    return *std::exchange(response_, std::nullopt);
  }

  ScalarMap app_settings_;  // Only the thread of RunClient uses it.

  mutable std::mutex mutex_;  // Guards the members below.
  std::condition_variable changed_;
  std::optional<Request> request_;
  std::optional<Result<Response>> response_;
  std::optional<Status> outcome_;
  bool closed_ = false;
};

ClientThread::ClientThread(ClientOptions options, bool wants_models)
    : proxy_(std::make_shared<ProxyClient>()), process_(getpid()) {
  std::thread(&ProxyClient::Run, proxy_, std::move(options), wants_models).detach();
}

std::optional<Request> ClientThread::NextRequest(TimePoint deadline) {
  return proxy_->NextRequest(deadline);
}

void ClientThread::Respond(Result<Response> response) { proxy_->Respond(std::move(response)); }

std::optional<Status> ClientThread::outcome() const { return proxy_->outcome(); }

// The child of a fork has no thread to wait for.
void ClientThread::Close() {
  if (getpid() == process_) proxy_->Close();
}

}  // namespace fedagg::python
