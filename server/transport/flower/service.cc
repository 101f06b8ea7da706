#include "server/transport/flower/service.h"

#include "core/concurrency/ticker.h"
#include "proto/flower/transport.grpc.pb.h"
#include "server/transport/flower/flower_stream.h"

namespace fedagg::flower {
namespace {

class Service final : public flwr::proto::FlowerService::WithRawCallbackMethod_Join<
                          flwr::proto::FlowerService::Service> {
 public:
  explicit Service(const ServiceContext& context) : shared_{context} {
    if (const auto& budget = context.limits.budget)
      shared_.limiter.emplace(budget->flower_messages());
  }

  Reactor* Join(grpc::CallbackServerContext* call) override {
    const auto stream = std::make_shared<FlowerStream>(shared_, *call);
    shared_.streams.Add(stream);
    return stream->Start();
  }

 private:
  void Tick() const {
    for (const std::shared_ptr<FlowerStream>& stream : shared_.streams.All()) stream->Tick();
  }

  SharedState shared_;
  Ticker ticker_{kWatchInterval, [this] { Tick(); }};
};

}  // namespace

std::unique_ptr<grpc::Service> MakeService(const ServiceContext& context) {
  return std::make_unique<Service>(context);
}

}  // namespace fedagg::flower
