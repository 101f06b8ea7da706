// Runs native clients that have no data, for end-to-end tests and benchmarks.
//
// Usage: swarm KEY=VALUE...
//
// Client i is named PREFIXi. In each fit it adds a step to every value of the model. The step
// depends only on i and the round. At the end, each client prints its name, its number of fits and
// the first value of the final model.
//
// With die_at=share, mask or unmask, the process ends at once when it is given that task of secure
// aggregation.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <vector>

#include <fmt/format.h>

#include "client/client.h"
#include "client/sdk/grpc_stream.h"
#include "client/sdk/mqtt_stream.h"
#include "client/sdk/serve.h"
#include "core/log/log.h"
#include "core/math/random.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

std::map<std::string, std::string, std::less<>> arguments;
std::atomic<int64_t> latest_round = 0;

std::string Text(std::string_view key, const std::string& fallback = "") {
  const auto entry = arguments.find(key);
  return entry == arguments.end() ? fallback : entry->second;
}

uint64_t Number(std::string_view key, uint64_t fallback) {
  return arguments.contains(key) ? ParseNumber<uint64_t>(Text(key)).value() : fallback;
}

class DyingStream final : public sdk::ClientStream {
 public:
  explicit DyingStream(std::unique_ptr<ClientStream> stream) : stream_(std::move(stream)) {}

  bool Write(const native::ClientFrame& frame) override { return stream_->Write(frame); }
  void AttachModel(const std::shared_ptr<const Model>& model) override {
    stream_->AttachModel(model);
  }
  void Cancel() override { stream_->Cancel(); }
  sdk::StreamEnd Finish() override { return stream_->Finish(); }

  bool Read(native::ServerFrame& frame) override {
    if (!stream_->Read(frame)) return false;
    const v1::SecureRequest& request = frame.message.task().secure();
    const std::string stage = Text("die_at");
    if ((stage == "share" && request.has_share()) || (stage == "mask" && request.has_mask()) ||
        (stage == "unmask" && request.has_unmask())) {
      std::_Exit(9);
    }
    return true;
  }

 private:
  std::unique_ptr<ClientStream> stream_;
};

Status RunUntilDeath(const ClientOptions& options, Client& client) {
  const sdk::Dialer dial = FEDAGG_TRY(options.run_id.empty() ? sdk::MakeGrpcDialer(options)
                                                             : sdk::MakeMqttDialer(options));
  return sdk::Serve(options, [&] { return std::make_unique<DyingStream>(dial()); }, client);
}

class SyntheticClient final : public Client {
 public:
  explicit SyntheticClient(uint64_t index) : index_(index) {}

  Result<Model> Parameters() override {
    Model model =
        FEDAGG_TRY(Model::Allocate(*Schema::Make({{"w", {DType::kF32, {Number("size", 4)}}}})));
    std::ranges::fill(model.values<float>(0), 0.0F);
    return model;
  }

  Result<FitResult> Fit(Model model, const ScalarMap& config) override {
    const int64_t round = std::get<int64_t>(config.at("server_round"));
    if (latest_round.exchange(round) != round) latest_round.notify_all();
    Random random = Random(index_).Fork(round);
    const auto step = static_cast<float>(random.Uniform(0, 1));
    if (random.Below(100) < Number("dropout", 0)) {
      dropped_in_ = round;
      return Fail("dropping out");
    }
    if (arguments.contains("throw")) throw std::out_of_range(Text("throw"));
    if (arguments.contains("fail")) return Error{Text("fail"), ErrorCode::kTaskFailed};
    std::this_thread::sleep_for(std::chrono::milliseconds(Number("milliseconds", 0)));
    for (float& value : model.values<float>(0)) value += step;
    ++fits_;
    return FitResult{std::move(model), static_cast<int64_t>(index_ + 1), {{"step", double{step}}}};
  }

  Result<Evaluation> Evaluate(const Model& model, const ScalarMap&) override {
    return Evaluation{std::abs(model.values<float>(0)[0] - 2.0), 1};
  }

  // A client that drops out misses the rest of its round. It then reconnects as a new process
  // would.
  Status Run() {
    std::string final_value = "none";
    ClientOptions options{.server = Text("server"),
                          .name = Text("prefix", "n") + std::to_string(index_),
                          .ca = Text("ca"),
                          .certificate = Text("certificate"),
                          .key = Text("key"),
                          .token = Text("token"),
                          .reconnect_timeout = std::chrono::seconds(Number("patience", 120)),
                          .on_model =
                              [&](const Model& model, const ModelInfo& info) {
                                if (info.is_final)
                                  final_value = fmt::to_string(model.values<float>(0)[0]);
                              },
                          .run_id = Text("run_id"),
                          .mqtt_password = Text("mqtt_password"),
                          .s3 = Text("s3"),
                          .s3_ca = Text("s3_ca"),
                          .share_errors = arguments.contains("share_errors")};
    if (arguments.contains("die_at")) return RunUntilDeath(options, *this);
    if (Number("dropout", 0) > 0) options.keep_going = [this] { return dropped_in_ == 0; };
    do {
      if (dropped_in_ != 0) latest_round.wait(std::exchange(dropped_in_, 0));
      FEDAGG_TRY(RunClient(options, *this));
    } while (dropped_in_ != 0);
    fmt::print("{} {} {}\n", options.name, fits_, final_value);
    return {};
  }

 private:
  uint64_t index_;
  size_t fits_ = 0;
  int64_t dropped_in_ = 0;
};

int Main(std::span<char*> argv) {
  for (const std::string_view word : argv) {
    arguments.emplace(word.substr(0, word.find('=')), word.substr(word.find('=') + 1));
  }
  std::atomic<bool> failed = false;
  std::vector<std::jthread> threads(Number("clients", 1));
  for (uint64_t index = Number("first", 0); std::jthread & thread : threads) {
    thread = std::jthread([&failed, own = index++] {
      const Status status = SyntheticClient(own).Run();
      if (status.ok()) return;
      Log(LogLevel::kError, status.error().message);
      failed = true;
    });
  }
  threads.clear();
  return failed ? 1 : 0;
}

}  // namespace
}  // namespace fedagg

int main(int argc, char** argv) { return fedagg::Main(std::span(argv, argc).subspan(1)); }
