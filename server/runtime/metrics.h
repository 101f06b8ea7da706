#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/coordinator/situation.h"
#include "server/runtime/transport.h"

namespace fedagg {

// What is read when it is asked for, and not counted as it happens.
struct Gauges {
  Pulse pulse;
  uint64_t rounds = 0;  // That the run is to have.
  size_t update_bytes_in_memory = 0;
  size_t update_bytes_spilled = 0;
  size_t device_bytes = 0;
};

// Which series a reader gets.
enum class MetricsScope {
  kAll,
  kPublic,  // Without the values that clients reported, which may be those of a single client.
};

// A run's metrics, as docs/monitoring.md lists them. No label holds a client's text. Thread-safe.
class Metrics {
 public:
  // `rule` is the name of the run's aggregation rule.
  explicit Metrics(const std::string& rule);
  ~Metrics();

  void OnPrepared(TaskKind task, Duration time);
  void OnAnswered(TaskKind task, Duration execute, Duration fetch);
  void OnMessage(Direction direction, size_t bytes);
  void OnAggregated(const std::string& rule, const std::string& backend, double seconds);
  void OnCheckpoint(double seconds);
  void OnEvaluation(const Tally& evaluation);
  void OnAttempt(const RoundRecord& record);

  // In Prometheus's text format.
  std::string Expose(const Gauges& gauges, MetricsScope scope);

 private:
  struct Series;

  std::unique_ptr<Series> series_;
};

}  // namespace fedagg
