#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/base/rope.h"
#include "server/transport/tcp/tls_files.h"

// Serves HTTP/1.1 requests that have bodies, on connections that another part has accepted.
namespace fedagg::supernode {

struct HttpRequest {
  std::string_view method;
  std::string_view path;
  size_t body_bytes;
  std::function<std::string_view(const char* name)> header;  // It is empty if it is absent.
};

// The body is `start`, and then `rest`, which `owner` keeps alive until it has been sent.
struct HttpResponse {
  unsigned status = 200;
  std::string start;
  Bytes rest;
  std::shared_ptr<const void> owner;
};

// Handles the requests of one connection, one after the other. The connection has its own thread,
// so the methods may block.
class HttpConnection {
 public:
  virtual ~HttpConnection() = default;

  // A request is one call of OnHeaders, a call of OnBody for each piece, and one call of Respond.
  virtual void OnHeaders(const HttpRequest& request) = 0;
  virtual void OnBody(size_t offset, Bytes piece) = 0;
  virtual HttpResponse Respond() = 0;
};

class HttpListener {
 public:
  // `socket` stays open for as long as the result exists.
  using MakeConnection = std::function<std::unique_ptr<HttpConnection>(int socket)>;

  struct Limits {
    size_t max_connections;
    size_t max_body_bytes;
  };

  static Result<std::unique_ptr<HttpListener>> Start(MakeConnection make_connection, Limits limits,
                                                     const std::optional<TlsFiles>& tls);

  // Ends all connections, and waits for their handlers to return.
  ~HttpListener();

  // Takes ownership of the socket. Any thread may call it.
  void Serve(int socket);

 private:
  struct Callbacks;
  struct Daemon;

  HttpListener(MakeConnection make_connection, Limits limits);

  Status AddDaemon(const TlsFiles::Contents* tls);

  const MakeConnection make_connection_;
  const Limits limits_;

  // A daemon of the library keeps its certificate, so a renewal starts another one. The last daemon
  // gets the new connections.
  std::mutex mutex_;
  std::vector<std::unique_ptr<Daemon>> daemons_;

  std::optional<TlsFilesWatch> tls_watch_;
};

}  // namespace fedagg::supernode
