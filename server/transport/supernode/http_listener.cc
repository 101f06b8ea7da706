#include "server/transport/supernode/http_listener.h"

#include <microhttpd.h>
#include <sys/socket.h>

#include <array>
#include <atomic>

#include "core/base/releaser.h"
#include "core/text/text.h"

namespace fedagg::supernode {
namespace {

// A node sends a heartbeat about every 20 seconds, and opens another connection if it needs one.
constexpr unsigned kIdleSeconds = 60;
// This holds a request's headers. Half of it is also the most that one read from the socket takes.
constexpr size_t kConnectionBytes = size_t{128} << 10;
constexpr size_t kThreadStackBytes = size_t{1} << 20;
constexpr const char* kTlsPriorities = "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1";

struct ConnectionState {
  std::unique_ptr<HttpConnection> handler;
  size_t received = 0;  // Of the present request's body.
};

std::string_view HeaderOf(MHD_Connection* connection, const char* name) {
  const char* const value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
  return value != nullptr ? value : "";
}

MHD_Result Send(HttpResponse response, MHD_Connection* connection) {
  auto kept = std::make_unique<HttpResponse>(std::move(response));
  const std::array<MHD_IoVec, 2> pieces = {
      {{kept->start.data(), kept->start.size()}, {kept->rest.data(), kept->rest.size()}}};
  const auto release = [](void* sent) { delete static_cast<HttpResponse*>(sent); };
  const std::unique_ptr<MHD_Response, Releaser<MHD_destroy_response>> sent(
      MHD_create_response_from_iovec(pieces.data(), pieces.size(), release, kept.get()));
  if (sent == nullptr) return MHD_NO;
  const unsigned status = kept.release()->status;
  MHD_add_response_header(sent.get(), "Content-Type",
                          status == MHD_HTTP_OK ? "application/protobuf" : "application/json");
  return MHD_queue_response(connection, status, sent.get());
}

}  // namespace

struct HttpListener::Daemon {
  TlsFiles::Contents tls;  // The library refers to these texts.
  std::atomic<size_t> connections = 0;
  TimePoint last_given;  // When it was last given a socket.
  std::unique_ptr<MHD_Daemon, Releaser<MHD_stop_daemon>> running;
};

struct HttpListener::Callbacks {
  static void OnConnection(void* daemon, MHD_Connection*, void** state,
                           MHD_ConnectionNotificationCode code) {
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
      ++static_cast<Daemon*>(daemon)->connections;
      *state = new ConnectionState;
    } else {
      delete static_cast<ConnectionState*>(*state);
      --static_cast<Daemon*>(daemon)->connections;
    }
  }

  // The library calls this for a request's headers, for each piece of its body, and at its end.
  static MHD_Result OnRequest(void* self, MHD_Connection* connection, const char* path,
                              const char* method, const char*, const char* piece, size_t* size,
                              void** has_begun) {
    const HttpListener& listener = *static_cast<HttpListener*>(self);
    ConnectionState& state = *static_cast<ConnectionState*>(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
    if (*has_begun == nullptr) {
      const auto header = std::bind_front(HeaderOf, connection);
      const auto bytes = ParseNumber<size_t>(header(MHD_HTTP_HEADER_CONTENT_LENGTH));
      if (!bytes || !header(MHD_HTTP_HEADER_TRANSFER_ENCODING).empty()) {
        return Send({MHD_HTTP_LENGTH_REQUIRED}, connection);
      }
      if (*bytes > listener.limits_.max_body_bytes) return Send({413}, connection);
      if (state.handler == nullptr) {
        state.handler = listener.make_connection_(
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
      }
      *has_begun = self;
      state.received = 0;
      state.handler->OnHeaders({method, path, *bytes, header});
      return MHD_YES;
    }
    if (*size == 0) return Send(state.handler->Respond(), connection);
    state.handler->OnBody(state.received, AsBytes({piece, *size}));
    state.received += std::exchange(*size, 0);
    return MHD_YES;
  }
};

HttpListener::HttpListener(MakeConnection make_connection, Limits limits)
    : make_connection_(std::move(make_connection)), limits_(limits) {}

HttpListener::~HttpListener() = default;

Result<std::unique_ptr<HttpListener>> HttpListener::Start(MakeConnection make_connection,
                                                          Limits limits,
                                                          const std::optional<TlsFiles>& tls) {
  if (tls && MHD_is_feature_supported(MHD_FEATURE_TLS) != MHD_YES) {
    return Fail("this system's libmicrohttpd was built without TLS");
  }
  std::unique_ptr<HttpListener> listener(new HttpListener(std::move(make_connection), limits));
  FEDAGG_TRY(listener->AddDaemon(tls ? &tls->at_start : nullptr));
  if (tls) {
    listener->tls_watch_.emplace(*tls, [self = listener.get()](const TlsFiles::Contents& renewed) {
      return self->AddDaemon(&renewed);
    });
  }
  return listener;
}

Status HttpListener::AddDaemon(const TlsFiles::Contents* tls) {
  auto daemon = std::make_unique<Daemon>();
  unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC |
                   MHD_USE_NO_LISTEN_SOCKET;
  std::vector<MHD_OptionItem> options = {
      // The acceptor has the real limit. The library still counts a connection that has just ended.
      {MHD_OPTION_CONNECTION_LIMIT, static_cast<intptr_t>(2 * limits_.max_connections)},
      {MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds},
      {MHD_OPTION_CONNECTION_MEMORY_LIMIT, kConnectionBytes},
      {MHD_OPTION_THREAD_STACK_SIZE, kThreadStackBytes}};
  if (tls != nullptr) {
    daemon->tls = *tls;
    flags |= MHD_USE_TLS;
    options.push_back({MHD_OPTION_HTTPS_MEM_CERT, 0, daemon->tls.certificate.data()});
    options.push_back({MHD_OPTION_HTTPS_MEM_KEY, 0, daemon->tls.key.data()});
    options.push_back({MHD_OPTION_HTTPS_PRIORITIES, 0, const_cast<char*>(kTlsPriorities)});
  }
  options.push_back({MHD_OPTION_END});
  daemon->running.reset(MHD_start_daemon(
      flags, 0, nullptr, nullptr, Callbacks::OnRequest, this, MHD_OPTION_NOTIFY_CONNECTION,
      Callbacks::OnConnection, daemon.get(), MHD_OPTION_ARRAY, options.data(), MHD_OPTION_END));
  if (daemon->running == nullptr) return Fail("the HTTP server for SuperNodes did not start");

  // A daemon counts a socket a moment after it was given it, so only an old one is surely idle.
  const TimePoint long_ago = Clock::now() - std::chrono::seconds(kIdleSeconds);
  const std::lock_guard lock(mutex_);
  std::erase_if(daemons_, [&](const std::unique_ptr<Daemon>& older) {
    return older->connections == 0 && older->last_given < long_ago;
  });
  daemons_.push_back(std::move(daemon));
  return {};
}

void HttpListener::Serve(int socket) {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  auto* const address = reinterpret_cast<sockaddr*>(&peer);
  getpeername(socket, address, &size);
  const std::lock_guard lock(mutex_);
  daemons_.back()->last_given = Clock::now();
  MHD_add_connection(daemons_.back()->running.get(), socket, address, size);
}

}  // namespace fedagg::supernode
