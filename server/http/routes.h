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

struct Access {
  std::vector<std::string> admin_tokens;
  bool anyone_may_read = false;
  // Of a server that only this machine can reach: the one name, beside loopback's, that a reader
  // may know it by. Else a web page could have its own name lead here.
  std::optional<std::string> only_host;
};

// What each path answers, and to whom. docs/monitoring.md and docs/control.md list them.
class Routes {
 public:
  // `runtime` and `metrics` must outlive it.
  Routes(Runtime& runtime, Metrics& metrics, Access access);

  // Answers a request to the address of --http. Any thread may call it.
  Response Answer(const Request& request);

  // Answers a request to the address of --metrics, which a whole cluster may reach. The peer's
  // address plays no part, because a service mesh's sidecar forwards requests from loopback.
  Response AnswerPublic(const Request& request);

  // When a status page last asked for news.
  TimePoint watched_at() const { return watched_at_; }

 private:
  bool IsAdmin(std::string_view authorization) const;
  Response Read(const Request& request);
  Response ReadProbe(std::string_view path) const;
  Response ReadStatus(const Request& request);
  Response ReadAttempt(std::string_view index);
  Response Control(std::string_view step, const Request& request);

  Runtime& runtime_;
  Metrics& metrics_;
  Access access_;
  std::atomic<TimePoint> watched_at_;

  std::mutex mutex_;
  History history_;  // Guarded by mutex_.
};

}  // namespace fedagg::http
