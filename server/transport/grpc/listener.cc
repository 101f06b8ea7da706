#include "server/transport/grpc/listener.h"

#include <algorithm>
#include <limits>

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "core/base/log.h"
#include "server/transport/flower/service.h"
#include "server/transport/native/service.h"

namespace fedagg {
namespace {

// For last messages to leave, before what remains is cancelled.
constexpr auto kShutdownGrace = std::chrono::seconds(1);
constexpr int kStreamsPerConnection = 32;
// Many proxies and load balancers cut a connection that is idle for a minute, and some for 30 s.
constexpr Duration kMaxPingInterval = std::chrono::seconds(20);

int Milliseconds(Duration duration) {
  const int64_t count = std::chrono::ceil<std::chrono::milliseconds>(duration).count();
  return static_cast<int>(std::min<int64_t>(count, std::numeric_limits<int>::max()));
}

void Configure(const ListenOptions& options, bool authenticates, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(options.limits.max_message_bytes));
  // gRPC would inflate a message whole before it compared the size with the limit.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  const Duration interval = std::min(options.keepalive, kMaxPingInterval);
  const int timeout = Milliseconds(3 * options.keepalive - interval);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(interval));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, timeout);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms",
                             timeout);  // Recent versions have this too.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // Clients may ping freely.
  if (authenticates)
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kStreamsPerConnection);
  if (!options.wide_windows) builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
}

class GrpcListener final : public Listener {
 public:
  GrpcListener(const ListenOptions& options, Port port,
               std::unique_ptr<RenewingCredentials> credentials, Gate& gate, TransportSink& sink)
      : address_{options.address.host, port.number},
        credentials_(std::move(credentials)),
        door_(std::move(port), {options.tls.has_value(), options.max_connections,
                                options.max_handshakes, options.stranger_timeout}),
        reception_{sink, gate, door_, options.limits} {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        credentials_ != nullptr ? credentials_->ForGrpc() : grpc::InsecureServerCredentials());
    builder.RegisterService(flower_.get());
    builder.RegisterService(native_.get());
    Configure(options, !gate.is_open(), builder);
    server_ = builder.BuildAndStart();
    if (!started()) return;
    server_->GetHealthCheckService()->SetServingStatus("fedagg.v1.Federation", true);
    // Recent versions of gRPC drop, without a word, a connection that names no listening socket.
    door_.Open([this](int listening, int socket) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{
          .listener_fd = listening, .fd = socket};
      acceptor_->HandleNewConnection(&connection);
    });
  }

  ~GrpcListener() override {
    door_.Shut();
    if (!started()) return;
    server_->GetHealthCheckService()->Shutdown();
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  bool started() const { return server_ != nullptr; }
  const Address& address() const override { return address_; }

 private:
  Address address_;
  std::unique_ptr<RenewingCredentials> credentials_;  // Null without TLS.
  Door door_;
  Reception reception_;
  std::unique_ptr<grpc::Service> flower_ = flower::MakeService(reception_);
  std::unique_ptr<grpc::Service> native_ = native::MakeService(reception_);
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

Result<std::unique_ptr<Listener>> Listener::Start(const ListenOptions& options, Gate& gate,
                                                  TransportSink& sink) {
  const std::string context = "cannot listen on " + options.address.ToString();
  Port port = FEDAGG_TRY(Port::Take(options.address).In(context));
  std::unique_ptr<RenewingCredentials> credentials;
  if (options.tls) credentials = FEDAGG_TRY(RenewingCredentials::Make(*options.tls));
  auto listener =
      std::make_unique<GrpcListener>(options, std::move(port), std::move(credentials), gate, sink);
  if (!listener->started()) return Fail("{}: gRPC did not start", context);
  LogInfo("listening on {}", listener->address().ToString());
  return listener;
}

}  // namespace fedagg
