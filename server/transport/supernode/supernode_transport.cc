// The transport for Flower's own SuperNodes. It serves the Fleet API over HTTP, on a port of its
// own.

#include <algorithm>

#include "core/log/log.h"
#include "core/text/text.h"
#include "core/text/units.h"
#include "server/transport/built_in.h"
#include "server/transport/supernode/fleet_connection.h"
#include "server/transport/tcp/port.h"

namespace fedagg {
namespace supernode {
namespace {

constexpr size_t kMaxUploadMemory = size_t{96} << 20;

size_t UploadMemory(const std::optional<MemoryBudget>& budget) {
  return budget ? std::min(budget->flower_messages() / 2, kMaxUploadMemory) : kMaxUploadMemory;
}

class SuperNodeTransport final : public Transport {
 public:
  explicit SuperNodeTransport(std::optional<TlsFiles> tls) : tls_(std::move(tls)) {}

  ~SuperNodeTransport() override {
    if (listener_ == nullptr) return;
    acceptor_->StopListening();
    nodes_->Stop();
    listener_.reset();
    context_->reply_reader.Finish();
  }

  Status Start(const TransportContext& context) override {
    const Address& address = *context.config.flower.supernodes;
    auto sockets =
        FEDAGG_TRY(ListeningSockets::Bind(address).In("cannot listen on " + address.ToString()));
    const Address bound{address.host, sockets.port};
    acceptor_.emplace(std::move(sockets), AcceptorLimitsFor(Protocol::kFleetApi, context));
    const auto on_out_of_space = [&context](const Error& error) {
      context.abort_run(error.message);
    };
    // NOLINTNEXTLINE(modernize-make-unique): the space cannot be moved into the context.
    context_.reset(new NodeContext{
        context.sink,
        *context.flower_app,
        {UploadMemory(context.config.memory_budget), context.spill_folder, on_out_of_space}});
    nodes_.emplace(*context_, context.authenticator);
    service_.emplace(*context_, *nodes_, context.authenticator, *acceptor_, tls_.has_value());
    listener_ =
        FEDAGG_TRY(HttpListener::Start(std::bind_front(MakeFleetConnection, std::ref(*service_)),
                                       {context.max_connections, kMaxRequestBytes}, tls_));
    acceptor_->Start([this](int /*listening*/, int socket) { listener_->Serve(socket); });
    LogInfo("SuperNodes join at {}, and get {} of the app ({})", bound.ToString(),
            Pluralize(context.flower_app->file_count, "file"),
            FormatSize(context.flower_app->fab.bytes.size()));
    return {};
  }

 private:
  const std::optional<TlsFiles> tls_;
  std::optional<ConnectionAcceptor> acceptor_;
  std::unique_ptr<NodeContext> context_;
  std::optional<NodeTable> nodes_;
  std::optional<FleetService> service_;
  std::unique_ptr<HttpListener> listener_;
};

}  // namespace
}  // namespace supernode

Result<std::unique_ptr<Transport>> MakeSuperNodeTransport(const ServerConfig& config) {
  if (!config.flower.supernodes) return nullptr;
  const SecurityOptions& security = config.security;
  if (!security.allows_anonymous() && (!security.roster || !security.key)) {
    return Fail(
        "a SuperNode proves itself only with a key in a roster, and only over TLS: give "
        "--supernodes a --certs folder");
  }
  FEDAGG_TRY(CheckExposure(*config.flower.supernodes, security));
  return std::make_unique<supernode::SuperNodeTransport>(FEDAGG_TRY(TlsFiles::Of(security)));
}

}  // namespace fedagg
