#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "server/http/http_server.h"
#include "server/observe/metrics.h"
#include "server/runtime/runtime.h"
#include "server/status/history.h"

namespace fedagg::http {

// Who may use the routes.
struct Access {
  std::vector<std::string> admin_tokens;
  bool anyone_may_read = false;
  // Set if only this machine can reach the server. A reader without the admin token must then send
  // this name, "localhost" or an IP address as the Host. That stops DNS rebinding, in which a web
  // page makes its own name resolve to this machine.
  std::optional<std::string> only_host;
};

// Checks a request's access, and answers it. docs/monitoring.md and docs/control.md list the paths.
// Thread-safe.
class Routes {
 public:
  // `runtime` and `metrics` must outlive this object.
  Routes(Runtime& runtime, Metrics& metrics, Access access);

  // Answers a request to the address of --http.
  Response Handle(const Request& request);

  // Answers a request to the address of --metrics, which a whole cluster may reach. The peer's
  // address is ignored, because a service mesh's sidecar forwards requests from loopback.
  Response HandlePublic(const Request& request);

  // When a status page last polled. It is TimePoint() if no page has polled.
  TimePoint watched_at() const { return watched_at_; }

 private:
  Response AnswerSuperNode();
  bool IsAdmin(std::string_view authorization) const;
  Response Read(const Request& request);
  Response ReadProbe(std::string_view path) const;
  Response ReadStatus(const Request& request);
  Response ReadAttempt(std::string_view index);
  Response RunCommand(std::string_view step, const Request& request);

  Runtime& runtime_;
  Metrics& metrics_;
  Access access_;
  std::atomic<TimePoint> watched_at_;

  std::mutex mutex_;
  RoundHistory history_;  // Guarded by mutex_.
  std::atomic<bool> has_seen_supernode_ = false;
};

}  // namespace fedagg::http
