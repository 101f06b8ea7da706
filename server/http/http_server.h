#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/net/listening_sockets.h"

struct MHD_Connection;
struct MHD_Daemon;

namespace fedagg::http {

// A request is valid only during the call of the handler.
struct Request {
  std::optional<std::string_view> Header(const char* name) const;
  std::optional<std::string_view> Query(const char* name) const;

  std::string_view method;
  std::string_view path;
  MHD_Connection* connection;
};

struct Response {
  unsigned status = 200;
  const char* type;  // The Content-Type.
  std::string body;
};

// Serves one request on each connection. Each connection has its own thread, so a handler may block
// for as long as it needs. Request bodies are never read. docs/security.md states the limits.
class HttpServer {
 public:
  using Handler = std::function<Response(const Request&)>;

  static Result<std::unique_ptr<HttpServer>> Start(ListeningSockets sockets, Handler handler);

  // Waits for the handlers to return, and up to 2 s for their responses to be sent.
  ~HttpServer();

  // Frees the port. Requests that have started continue.
  void StopListening();

 private:
  struct Callbacks;

  HttpServer(ListeningSockets sockets, Handler handler)
      : sockets_(std::move(sockets)), handler_(std::move(handler)) {}

  ListeningSockets sockets_;
  const Handler handler_;
  std::vector<MHD_Daemon*> daemons_;  // The library's server for each socket.

  std::mutex mutex_;  // Guards the members below.
  std::condition_variable completed_;
  size_t requests_ = 0;                              // The number of requests in progress.
  std::deque<MHD_Connection*> waiting_for_request_;  // Oldest first.
};

}  // namespace fedagg::http
