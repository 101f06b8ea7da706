#include "server/http/http_server.h"

#include <microhttpd.h>
#include <sys/socket.h>

#include "core/base/releaser.h"

namespace fedagg::http {
namespace {

constexpr unsigned kMaxConnections = 64;
constexpr size_t kMaxConnectionsWithoutRequest = 48;
constexpr unsigned kIdleSeconds = 10;
constexpr size_t kMaxHeaderBytes = size_t{32} << 10;
constexpr auto kLastResponsesTimeout = std::chrono::seconds(2);

std::optional<std::string_view> Lookup(MHD_Connection* connection, MHD_ValueKind kind,
                                       const char* name) {
  const char* const value = MHD_lookup_connection_value(connection, kind, name);
  return value != nullptr ? std::optional<std::string_view>(value) : std::nullopt;
}

int SocketOf(MHD_Connection* connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

MHD_Result Send(Response response, MHD_Connection* connection) {
  const std::unique_ptr<MHD_Response, Releaser<MHD_destroy_response>> sent(
      MHD_create_response_from_buffer(response.body.size(), response.body.data(),
                                      MHD_RESPMEM_MUST_COPY));
  if (sent == nullptr) return MHD_NO;
  for (const auto& [name, value] : {std::pair("Content-Type", response.type),
                                    {"Connection", "close"},
                                    {"Cache-Control", "no-store"},
                                    {"X-Content-Type-Options", "nosniff"},
                                    {"X-Frame-Options", "DENY"},
                                    {"Cross-Origin-Resource-Policy", "same-origin"}}) {
    MHD_add_response_header(sent.get(), name, value);
  }
  return MHD_queue_response(connection, response.status, sent.get());
}

}  // namespace

std::optional<std::string_view> Request::Header(const char* name) const {
  return Lookup(connection, MHD_HEADER_KIND, name);
}

std::optional<std::string_view> Request::Query(const char* name) const {
  return Lookup(connection, MHD_GET_ARGUMENT_KIND, name);
}

struct HttpServer::Callbacks {
  // If too many connections have sent no request, this disconnects the oldest, so that idle
  // connections cannot block a health probe. The socket is still open here, because the library
  // closes a socket only after it has reported the end of the connection.
  static void OnConnection(void* self, MHD_Connection* connection, void**,
                           MHD_ConnectionNotificationCode code) {
    HttpServer& server = *static_cast<HttpServer*>(self);
    const std::lock_guard lock(server.mutex_);
    if (code == MHD_CONNECTION_NOTIFY_CLOSED)
      return (void)std::erase(server.waiting_for_request_, connection);
    server.waiting_for_request_.push_back(connection);
    if (server.waiting_for_request_.size() <= kMaxConnectionsWithoutRequest) return;
    shutdown(SocketOf(server.waiting_for_request_.front()), SHUT_RDWR);
    server.waiting_for_request_.pop_front();
  }

  // The library calls this when a request's headers have arrived. The response is queued in that
  // first call, so the library does not read the body.
  static MHD_Result OnRequest(void* self, MHD_Connection* connection, const char* path,
                              const char* method, const char*, const char*, size_t*,
                              void** request_state) {
    HttpServer& server = *static_cast<HttpServer*>(self);
    if (std::exchange(*request_state, self) != nullptr) return MHD_NO;
    {
      const std::lock_guard lock(server.mutex_);
      ++server.requests_;
      std::erase(server.waiting_for_request_, connection);
    }
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    Response response = server.handler_({method, path, connection});
    MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, kIdleSeconds);
    return Send(std::move(response), connection);
  }

  static void OnCompleted(void* self, MHD_Connection*, void** request_state,
                          MHD_RequestTerminationCode) {
    HttpServer& server = *static_cast<HttpServer*>(self);
    if (std::exchange(*request_state, nullptr) == nullptr) return;
    const std::lock_guard lock(server.mutex_);
    --server.requests_;
    server.completed_.notify_all();
  }
};

Result<std::unique_ptr<HttpServer>> HttpServer::Start(ListeningSockets sockets, Handler handler) {
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(sockets), std::move(handler)));
  // Use poll, because with many clients the descriptors are too high for select.
  constexpr unsigned kFlags =
      MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC;
  for (const Descriptor& socket : server->sockets_.sockets) {
    MHD_Daemon* const started =
        MHD_start_daemon(kFlags, 0, nullptr, nullptr, Callbacks::OnRequest, server.get(),      //
                         MHD_OPTION_LISTEN_SOCKET, socket.number(),                            //
                         MHD_OPTION_NOTIFY_COMPLETED, Callbacks::OnCompleted, server.get(),    //
                         MHD_OPTION_NOTIFY_CONNECTION, Callbacks::OnConnection, server.get(),  //
                         MHD_OPTION_CONNECTION_LIMIT, kMaxConnections,                         //
                         MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,                          //
                         MHD_OPTION_CONNECTION_MEMORY_LIMIT, kMaxHeaderBytes, MHD_OPTION_END);
    if (started == nullptr) return Fail("the HTTP server did not start");
    server->daemons_.push_back(started);
  }
  return server;
}

// This shuts the sockets down but does not close them, because the library's threads may still poll
// them. They are closed after the destructor has stopped those threads.
void HttpServer::StopListening() {
  for (MHD_Daemon* daemon : daemons_) MHD_quiesce_daemon(daemon);
  for (const Descriptor& socket : sockets_.sockets) shutdown(socket.number(), SHUT_RDWR);
}

HttpServer::~HttpServer() {
  StopListening();
  {
    std::unique_lock lock(mutex_);
    completed_.wait_for(lock, kLastResponsesTimeout, [this] { return requests_ == 0; });
  }
  for (MHD_Daemon* daemon : daemons_) MHD_stop_daemon(daemon);
}

}  // namespace fedagg::http
