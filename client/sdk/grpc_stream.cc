#include "client/sdk/grpc_stream.h"

#include <filesystem>
#include <optional>
#include <utility>

#include <grpcpp/create_channel.h>

#include "core/io/file.h"
#include "core/net/address.h"
#include "core/net/tls/diagnose.h"
#include "core/text/text.h"
#include "proto/native/codec.h"
#include "proto/native/grpc_frame.h"

namespace fedagg::sdk {
namespace {

// A task's message describes every tensor, and a model may have very many tensors.
constexpr int kMaxMessageBytes = 64 << 20;

// Cancelling a stream does not end a write that is stuck in a dead connection. So the kernel must
// end a connection whose bytes are not accepted for this long. The client then reconnects before
// the server's default stall timeout has passed.
constexpr int kSendTimeoutMilliseconds = 15'000;
constexpr int kPingIntervalMilliseconds = 86'400'000;

struct Route {
  Address server;
  std::optional<tls::ClientSettings> tls;
  std::string token;
};

bool CanBeReadAgain(const std::filesystem::path& path) {
  return path.empty() || IsRegularFile(path);
}

// Each stream has its own channel, so that reconnecting follows our back-off and not gRPC's.
std::shared_ptr<grpc::Channel> NewChannel(const Route& route) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // gRPC sets TCP_USER_TIMEOUT to this timeout, but only if pings are on. So they are on, but rare.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kSendTimeoutMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMilliseconds);
  // By default, gRPC sends even traffic for this machine to $http_proxy.
  if (route.server.IsThisMachine()) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  auto credentials = grpc::InsecureChannelCredentials();
  if (route.tls) {
    const tls::KeyPair own = route.tls->own.value_or(tls::KeyPair{});
    credentials = grpc::SslCredentials({route.tls->authority, own.key, own.certificate});
  }
  return grpc::CreateCustomChannel(route.server.ToString(), credentials, arguments);
}

using RawStream = grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

// This does what the generated stub does, but for raw bytes. gRPC's public stub for raw bytes has
// no blocking calls.
std::unique_ptr<RawStream> Join(grpc::Channel& channel, grpc::ClientContext& context) {
  using grpc::internal::RpcMethod;
  using Factory = grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>;
  const RpcMethod method("/fedagg.v1.Federation/Join", RpcMethod::BIDI_STREAMING);
  return std::unique_ptr<RawStream>(Factory::Create(&channel, method, &context));
}

class GrpcStream final : public ClientStream {
 public:
  explicit GrpcStream(Route route) : route_(std::move(route)), channel_(NewChannel(route_)) {
    if (!route_.token.empty()) {
      context_.AddMetadata(native::kAuthorizationKey, std::string(native::kBearer) + route_.token);
    }
  }

  bool Write(const native::ClientFrame& frame) override {
    if (stream_ == nullptr) stream_ = Join(*channel_, context_);
    return stream_->Write(native::EncodeFrame(frame));
  }

  bool Read(native::ServerFrame& frame) override {
    grpc::ByteBuffer encoded;
    if (!stream_->Read(&encoded)) return false;
    auto parsed = native::TakeFrame<v1::ServerMessage>(encoded);
    if (!parsed) {
      Cancel();  // Otherwise Finish would wait for the server to end the stream.
      return false;
    }
    frame = *std::move(parsed);
    has_received_ = true;
    // A server that is stopping welcomes a new session, and then ends it at once.
    has_progressed_ |= !frame.message.has_welcome() || frame.message.welcome().resumed();
    return true;
  }

  void Cancel() override { context_.TryCancel(); }

  StreamEnd Finish() override {
    using enum StreamEnd::Kind;
    const grpc::Status status = stream_->Finish();
    switch (status.error_code()) {
      case grpc::ABORTED:
      case grpc::INVALID_ARGUMENT:
      case grpc::PERMISSION_DENIED:
      case grpc::UNAUTHENTICATED:
        return {"the server turned this client away: " + status.error_message(), kRefusal};
      case grpc::UNIMPLEMENTED:
        return {fmt::format("the server at {} is not fedagg", route_.server.ToString()), kMismatch};
      case grpc::UNAVAILABLE:
        // Diagnose makes a test handshake, so skip it after a refused connection. If the server has
        // started since then, it would report that handshake as a misconfigured client.
        if (has_received_ || status.error_message().find("Connection refused") != std::string::npos)
          break;
        if (auto cause = tls::Diagnose(route_.server, route_.tls))
          return {cause->message, kMismatch};
        break;
      default:
        break;
    }
    return {status.ok() ? "it ended the stream" : status.error_message(), kTransient,
            /*made_no_progress=*/!has_progressed_};
  }

 private:
  const Route route_;
  std::shared_ptr<grpc::Channel> channel_;
  grpc::ClientContext context_;
  std::unique_ptr<RawStream> stream_;
  bool has_received_ = false;
  bool has_progressed_ = false;
};

}  // namespace

Result<Dialer> MakeGrpcDialer(const ClientOptions& options) {
  Route route;
  route.server = FEDAGG_TRY(Address::Parse(options.server));
  const auto read_tls = [ca = options.ca, certificate = options.certificate, key = options.key] {
    return tls::ClientSettings::Read(ca, certificate, key);
  };
  const auto side = FEDAGG_TRY(read_tls());
  if (options.tls || !options.ca.empty() || !options.key.empty()) route.tls = side;
  route.token = Trim(options.token);
  if (!route.token.empty() && !route.tls && !options.insecure && !route.server.IsThisMachine()) {
    return Fail(
        "without TLS anybody on the way to {} could read the token: give the server's CA "
        "certificate, or the 'insecure' option",
        options.server);
  }
  // A certificate may be renewed during a long run, so each new stream reads the files again. If
  // they cannot be used, for example because they are half written, the last good files stay in
  // use. A pipe can be read only once.
  const bool may_renew = route.tls && CanBeReadAgain(options.ca) &&
                         CanBeReadAgain(options.certificate) && CanBeReadAgain(options.key);
  return [route, read_tls, may_renew]() mutable {
    if (may_renew) {
      if (auto renewed = read_tls(); renewed.ok()) route.tls = *std::move(renewed);
    }
    return std::make_unique<GrpcStream>(route);
  };
}

}  // namespace fedagg::sdk
