#include "server/transport/grpc/listener.h"

#include <algorithm>
#include <limits>

#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "core/base/log.h"
#include "server/transport/flower/service.h"
#include "server/transport/grpc/port.h"

namespace fedagg {
namespace {

// For last messages to leave, before what remains is cancelled.
constexpr auto kShutdownGrace = std::chrono::seconds(1);

int Milliseconds(Duration duration) {
  const int64_t count = std::chrono::ceil<std::chrono::milliseconds>(duration).count();
  return static_cast<int>(std::min<int64_t>(count, std::numeric_limits<int>::max()));
}

class GrpcListener final : public Listener {
 public:
  GrpcListener(const ListenOptions& options, TransportSink& sink)
      : address_(options.address), flower_(flower::MakeService(sink, options.max_message_bytes)) {
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(address_.ToString(), grpc::InsecureServerCredentials(), &port);
    builder.RegisterService(flower_.get());
    builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_message_bytes));
    // gRPC would inflate a message whole before it compared the size with the limit.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
    // By default a second server would share the port, and take half of the clients.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(options.keepalive));
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Milliseconds(2 * options.keepalive));
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // Clients may ping freely.
    server_ = builder.BuildAndStart();
    address_.port = static_cast<uint16_t>(port);
  }

  ~GrpcListener() override {
    if (started()) server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  bool started() const { return server_ != nullptr; }
  const Address& address() const override { return address_; }

 private:
  Address address_;
  std::unique_ptr<grpc::Service> flower_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

Result<std::unique_ptr<Listener>> Listener::Start(const ListenOptions& options,
                                                  TransportSink& sink) {
  const std::string context = "cannot listen on " + options.address.ToString();
  const Reach reach = FEDAGG_TRY(TryPort(options.address).In(context));
  auto listener = std::make_unique<GrpcListener>(options, sink);
  if (!listener->started()) return Fail("{}: gRPC could not take the port", context);
  LogInfo("listening on {}", listener->address().ToString());
  if (reach == Reach::kNetwork) {
    LogWarning("there is no encryption or authentication: whoever reaches the port can join");
  }
  return listener;
}

}  // namespace fedagg
