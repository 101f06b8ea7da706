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

int Milliseconds(Duration duration) {
  const int64_t count = std::chrono::ceil<std::chrono::milliseconds>(duration).count();
  return static_cast<int>(std::min<int64_t>(count, std::numeric_limits<int>::max()));
}

// A certificate is asked for but not required, since Flower's clients can show none.
std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const ListenOptions& options) {
  if (!options.tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls(options.client_authority.empty()
                                            ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                            : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = options.client_authority;
  tls.pem_key_cert_pairs.push_back({options.tls->key, options.tls->certificate});
  return grpc::SslServerCredentials(tls);
}

void Configure(const ListenOptions& options, bool authenticates, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(options.limits.max_message_bytes));
  // gRPC would inflate a message whole before it compared the size with the limit.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(options.keepalive));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Milliseconds(2 * options.keepalive));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // Clients may ping freely.
  if (authenticates)
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kStreamsPerConnection);
  if (!options.wide_windows) builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
}

class GrpcListener final : public Listener {
 public:
  GrpcListener(const ListenOptions& options, Port port, Gate& gate, TransportSink& sink)
      : address_{options.address.host, port.number},
        door_(std::move(port),
              {options.tls.has_value(), options.max_clients, options.stranger_timeout}),
        reception_{sink, gate, door_, options.limits} {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        CredentialsOf(options));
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
  auto listener = std::make_unique<GrpcListener>(options, std::move(port), gate, sink);
  if (!listener->started()) return Fail("{}: gRPC did not start", context);
  LogInfo("listening on {}", listener->address().ToString());
  return listener;
}

}  // namespace fedagg
