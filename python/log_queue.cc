#include "python/log_queue.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>
#include <utility>

#include "core/log/log.h"

namespace fedagg::python {
namespace {

using Messages = std::vector<std::pair<int, std::string>>;

struct LogQueue {
  std::mutex mutex;  // Guards the other members.
  size_t captures = 0;
  Messages messages;
};

// The queue is never destroyed, because a daemon thread may log while the process exits.
LogQueue& TheLogQueue() {
  static auto* const queue = new LogQueue;
  return *queue;
}

// The numbers are the levels of Python's `logging`.
int PythonLevel(LogLevel level) {
  if (level == LogLevel::kInfo) return 20;
  return level == LogLevel::kWarning ? 30 : 40;
}

void Enqueue(LogLevel level, std::string message) {
  LogQueue& queue = TheLogQueue();
  const std::lock_guard lock(queue.mutex);
  queue.messages.emplace_back(PythonLevel(level), std::move(message));
}

Messages TakeLog() {
  LogQueue& queue = TheLogQueue();
  const std::lock_guard lock(queue.mutex);
  return std::exchange(queue.messages, {});
}

}  // namespace

LogCapture::LogCapture() {
  LogQueue& queue = TheLogQueue();
  const std::lock_guard lock(queue.mutex);
  if (++queue.captures == 1) SetLogSink(Enqueue);
}

LogCapture::~LogCapture() {
  LogQueue& queue = TheLogQueue();
  const std::lock_guard lock(queue.mutex);
  if (--queue.captures == 0) SetLogSink(nullptr);
}

void BindLog(nanobind::module_& module) { module.def("take_log", TakeLog); }

}  // namespace fedagg::python
