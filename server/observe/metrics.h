#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "server/observe/live_status.h"
#include "server/observe/observer.h"

namespace fedagg {

// Which series a reader gets.
enum class MetricsScope {
  kAll,
  kPublic,  // Without values that clients reported, because they may come from a single client.
};

// A run's Prometheus metrics, as docs/monitoring.md lists them. No label contains text from a
// client. Thread-safe.
class Metrics final : public RunObserver {
 public:
  // `rule` is the name of the run's aggregation rule.
  explicit Metrics(const std::string& rule);
  ~Metrics() override;

  void OnPrepared(TaskKind task, Duration time) override;
  void OnAnswered(TaskKind task, Duration execute, Duration fetch) override;
  void OnMessage(Direction direction, size_t bytes) override;
  void OnAggregated(const std::string& rule, const std::string& backend, double seconds) override;
  void OnCheckpoint(double seconds) override;
  void OnEvaluation(const TaskResults& evaluation) override;
  void OnAttempt(const RoundRecord& record) override;

  // Sets the gauges from `sample`, and returns the series in the text format of Prometheus.
  std::string Expose(const SampledMetrics& sample, MetricsScope scope);

 private:
  struct Series;

  std::unique_ptr<Series> series_;
};

}  // namespace fedagg
