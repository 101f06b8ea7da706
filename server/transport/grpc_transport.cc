// The gRPC transport. It has one port, with a service for each protocol and the standard health
// check service. This file is outside grpc/, so that flower/ depends on grpc/ and not the reverse.

#include <algorithm>
#include <limits>

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/service_type.h>

#include "core/concurrency/ticker.h"
#include "core/log/log.h"
#include "core/text/units.h"
#include "server/transport/built_in.h"
#include "server/transport/flower/service.h"
#include "server/transport/grpc/credentials.h"
#include "server/transport/grpc/native_service.h"
#include "server/transport/grpc/process_setup.h"
#include "server/transport/grpc/unknown_service.h"
#include "server/transport/tcp/port.h"

namespace fedagg {
namespace {

// How long the last messages may take to be sent, before the remaining calls are cancelled.
constexpr auto kShutdownGrace = std::chrono::seconds(1);
constexpr int kStreamsPerConnection = 32;
// Many proxies and load balancers close a connection that is idle for a minute. Some close it after
// 30 seconds.
constexpr Duration kMaxPingInterval = std::chrono::seconds(20);

// A link with high latency needs a wide flow-control window for full speed. But gRPC fills each
// stream's window of about 4 MiB even when the server does not read, so the memory budget must
// allow for that. Logs a warning if it does not.
bool CanAffordWideWindows(const TransportContext& context) {
  const ServerConfig& config = context.config;
  if (!config.memory_budget) return true;
  // A stream's window holds at most one update, and windows get a quarter of the budget.
  const size_t per_client = std::min(MemoryBudget::kBytesPerWideWindow,
                                     context.model_bytes ? 4 * *context.model_bytes : SIZE_MAX);
  const size_t needed =
      config.plan.clients_per_round.value_or(config.plan.min_clients) * per_client;
  if (config.memory_budget->total >= needed) return true;
  LogWarning(
      "uploads over long links will be slow: for this many clients, full speed takes a "
      "--memory-budget of {}",
      FormatSize(needed));
  return false;
}

StreamLimits StreamLimitsOf(const ServerConfig& config) {
  return {.max_message_bytes = config.listen.max_message_bytes,
          .stall_timeout = config.stall_timeout.value_or(kDefaultStallTimeout),
          .flower_stall_timeout = config.stall_timeout.value_or(3 * config.listen.keepalive),
          .round_timeout = config.plan.round_timeout,
          .budget = config.memory_budget};
}

int Milliseconds(Duration duration) {
  const int64_t count = std::chrono::ceil<std::chrono::milliseconds>(duration).count();
  return static_cast<int>(std::min<int64_t>(count, std::numeric_limits<int>::max()));
}

void Configure(const TransportContext& context, grpc::ServerBuilder& builder) {
  const ListenOptions& options = context.config.listen;
  builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_message_bytes));
  // Compression is off, because gRPC would decompress a whole message before it checks the size
  // limit.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  const Duration interval = std::min(options.keepalive, kMaxPingInterval);
  const int timeout = Milliseconds(3 * options.keepalive - interval);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(interval));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, timeout);
  // Recent versions of gRPC have this second timeout.
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", timeout);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // Clients may ping freely.
  builder.AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, kMaxReadBufferBytes);
  if (!context.authenticator.allows_anonymous())
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kStreamsPerConnection);
  if (!CanAffordWideWindows(context)) builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
}

// gRPC's switch for the health service is global, so it is set only while the server is built.
std::unique_ptr<grpc::Server> BuildWithHealthService(grpc::ServerBuilder& builder) {
  const bool was_enabled = grpc::DefaultHealthCheckServiceEnabled();
  grpc::EnableDefaultHealthCheckService(true);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  grpc::EnableDefaultHealthCheckService(was_enabled);
  return server;
}

class GrpcTransport final : public Transport {
 public:
  explicit GrpcTransport(std::optional<TlsFiles> tls) : tls_(std::move(tls)) {}

  ~GrpcTransport() override {
    if (server_ == nullptr) return;
    acceptor_->StopListening();
    server_->GetHealthCheckService()->Shutdown();
    // Shutdown waits for a write that is stuck in its socket. Only a disconnect ends that write.
    const Ticker disconnect(2 * kShutdownGrace, [this] { acceptor_->DisconnectAll(); });
    server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
  }

  Status Start(const TransportContext& context) override {
    const ServerConfig& config = context.config;
    const std::string failure = "cannot listen on " + config.listen.address.ToString();
    auto sockets = FEDAGG_TRY(ListeningSockets::Bind(config.listen.address).In(failure));
    address_ = {config.listen.address.host, sockets.port};
    if (tls_) credentials_ = FEDAGG_TRY(RenewingCredentials::Make(*tls_));
    acceptor_.emplace(std::move(sockets), AcceptorLimitsFor(Protocol::kGrpc, context));
    service_context_.emplace(context.sink, context.authenticator, *acceptor_,
                             StreamLimitsOf(config));
    flower_ = flower::MakeService(*service_context_);
    native_ = native::MakeService(*service_context_);

    grpc::ServerBuilder builder;
    grpc_acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        credentials_ != nullptr ? credentials_->ForGrpc() : grpc::InsecureServerCredentials());
    builder.RegisterService(flower_.get());
    builder.RegisterService(native_.get());
    builder.RegisterCallbackGenericService(&unknown_.emplace(*acceptor_));
    Configure(context, builder);
    server_ = BuildWithHealthService(builder);
    if (server_ == nullptr) return Fail("{}: gRPC did not start", failure);
    server_->GetHealthCheckService()->SetServingStatus("fedagg.v1.Federation", true);
    // Recent versions of gRPC silently drop a connection that names no listening socket.
    acceptor_->Start([this](int listening, int socket) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{
          .listener_fd = listening, .fd = socket};
      grpc_acceptor_->HandleNewConnection(&connection);
    });
    LogInfo("listening on {}", address_.ToString());
    return {};
  }

  std::optional<Address> address() const override { return address_; }

 private:
  const std::optional<TlsFiles> tls_;
  Address address_;
  std::unique_ptr<RenewingCredentials> credentials_;  // Null without TLS.
  std::optional<ConnectionAcceptor> acceptor_;
  std::optional<ServiceContext> service_context_;
  std::unique_ptr<grpc::Service> flower_;
  std::unique_ptr<grpc::Service> native_;
  std::optional<UnknownService> unknown_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> grpc_acceptor_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

Result<std::unique_ptr<Transport>> MakeGrpcTransport(const ServerConfig& config) {
  std::optional<TlsFiles> tls = FEDAGG_TRY(TlsFiles::Of(config.security));
  FEDAGG_TRY(CheckExposure(config.listen.address, config.security));
  return std::make_unique<GrpcTransport>(std::move(tls));
}

}  // namespace fedagg
