#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>

#include "client/client.h"

namespace fedagg::python {

// A call that the SDK wants made on the user's client.
struct Request {
  enum class Kind { kProperties, kParameters, kFit, kEvaluate, kOnModel };

  Kind kind;
  std::optional<Model> model;
  ScalarMap config;
  ModelInfo info{};
};

// What the call gave. Each kind of request uses some of the members.
struct Response {
  std::optional<Model> model;
  double loss = 0;
  int64_t examples = 0;
  ScalarMap values;
};

// Runs RunClient on a thread of its own, and hands out each call on the client as a Request. The
// user's Python code thus has no C++ frames below it, and the connection can be closed while that
// code is still running. Thread-safe.
class ClientThread {
 public:
  ClientThread(ClientOptions options, bool wants_models);
  ClientThread(const ClientThread&) = delete;
  ClientThread& operator=(const ClientThread&) = delete;
  ~ClientThread() { Close(); }

  // Nothing if the deadline or the end of RunClient comes first. Respond must follow each request.
  std::optional<Request> NextRequest(TimePoint deadline);

  // The text of an error goes to the server as it is.
  void Respond(Result<Response> response);

  // What RunClient returned, once it has.
  std::optional<Status> outcome() const;

  // Abandons any request, says goodbye to the server, and waits for RunClient to return.
  void Close();

 private:
  class ProxyClient;

  // The thread shares it, so that the child of a fork never destroys a lock that is in use.
  std::shared_ptr<ProxyClient> proxy_;
  pid_t process_;
};

}  // namespace fedagg::python
