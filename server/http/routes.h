#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "server/http/daemon.h"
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
  // `runtime` must outlive it.
  Routes(Runtime& runtime, Access access);

  // For any thread.
  Response Answer(const Request& request);

  // When a status page last asked for news.
  TimePoint watched_at() const { return watched_at_; }

 private:
  bool IsAdmin(std::string_view authorization) const;
  Response Read(const Request& request);
  Response ReadStatus(const Request& request);
  Response ReadAttempt(std::string_view index);
  Response Control(std::string_view step, const Request& request);

  Runtime& runtime_;
  Access access_;
  std::atomic<TimePoint> watched_at_;

  std::mutex mutex_;
  History history_;  // Guarded by mutex_.
};

}  // namespace fedagg::http
