#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>

#include "client/client.h"

namespace fedagg::python {

// A call that the SDK needs to make on the user's client.
struct Request {
  enum class Kind { kProperties, kPlan, kParameters, kFit, kEvaluate, kOnModel };

  Kind kind;
  std::optional<Model> model;
  ScalarMap config;
  ModelInfo info{};
  ScalarMap app_settings;
};

// The result of a Request. Each kind of request uses only some of the members.
struct Response {
  std::optional<Model> model;
  std::optional<double> loss;
  int64_t examples = 0;
  ScalarMap values;
};

// Runs RunClient on its own thread, and turns each call on the client into a Request for the Python
// thread. So the user's Python code has no C++ frames below it, and the connection can be closed
// while that code is still running. This class is thread-safe.
class ClientThread {
 public:
  ClientThread(ClientOptions options, bool wants_models);
  ClientThread(const ClientThread&) = delete;
  ClientThread& operator=(const ClientThread&) = delete;
  ~ClientThread() { Close(); }

  // Waits for a request. Returns nothing if the deadline passes or RunClient ends first. Call
  // Respond after each request.
  std::optional<Request> NextRequest(TimePoint deadline);

  // Answers the last request. An error's text is sent to the server unchanged.
  void Respond(Result<Response> response);

  // The result of RunClient, or nothing while it is still running.
  std::optional<Status> outcome() const;

  // Abandons any request, says goodbye to the server, and waits for RunClient to return.
  void Close();

 private:
  class ProxyClient;

  // Shared with the thread, so that the child of a fork never destroys a lock that is in use.
  std::shared_ptr<ProxyClient> proxy_;
  pid_t process_;
};

}  // namespace fedagg::python
