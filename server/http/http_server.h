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

struct Request {
  std::optional<std::string_view> Header(const char* name) const;
  std::optional<std::string_view> Query(const char* name) const;

  std::string_view method;
  std::string_view path;
  MHD_Connection* connection;
};

struct Response {
  unsigned status = 200;
  const char* type;
  std::string body;
};

// Serves one request on each connection, on a thread of its own, so a handler may take as long as
// it likes. No request's body is read. docs/security.md states the limits.
class HttpServer {
 public:
  using Handler = std::function<Response(const Request&)>;

  static Result<std::unique_ptr<HttpServer>> Start(ListeningSockets port, Handler handler);

  // Waits for the handlers to return, and briefly for their responses to leave.
  ~HttpServer();

  // Frees the port. Requests that have begun go on.
  void Shut();

 private:
  struct Callbacks;

  HttpServer(ListeningSockets port, Handler handler)
      : port_(std::move(port)), handler_(std::move(handler)) {}

  ListeningSockets port_;
  const Handler handler_;
  std::vector<MHD_Daemon*> daemons_;  // One for each socket.

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable completed_;
  size_t requests_ = 0;
  std::deque<MHD_Connection*> silent_;  // Those that have yet to make a request, oldest first.
};

}  // namespace fedagg::http
