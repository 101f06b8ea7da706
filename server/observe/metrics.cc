#include "server/observe/metrics.h"

#include <cmath>
#include <mutex>

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "core/system/proc_file.h"
#include "core/text/text.h"
#include "server/coordinator/round_queries.h"

namespace fedagg {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;

// The buckets cover times from encoding a small model to training a large model.
Histogram& AddHistogram(Family<Histogram>& family, const Labels& labels) {
  return family.Add(labels, Histogram::BucketBoundaries{1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.3, 1,
                                                        3, 10, 30, 100, 300, 1000, 3600});
}

// Makes a series for each name. They exist from the start, so that rate() in Prometheus sees the
// first increase of each.
template <typename Make>
auto SeriesForEach(const char* label, std::span<const std::string_view> names, Make make) {
  std::vector<decltype(&make(Labels()))> series;
  series.reserve(names.size());
  for (const std::string_view name : names) series.push_back(&make({{label, std::string(name)}}));
  return series;
}

constexpr auto kRoundPhases =
    std::to_array<std::string_view>({"wait", "fit", "aggregate", "save", "evaluate"});

// Counts of tasks, bytes and busy clients, and even the memory, follow the size of a cohort.
bool MayShowCohort(const prometheus::MetricFamily& family) {
  return !IsOneOf(family.name, {"fedagg_privacy_epsilon", "fedagg_model_round",
                                "fedagg_planned_rounds", "fedagg_rounds_total", "fedagg_phase"});
}

}  // namespace

struct Metrics::Series {
  template <typename Builder>
  auto& Declare(Builder builder, const std::string& name, const char* help) {
    return builder.Name("fedagg_" + name).Help(help).Register(registry);
  }
  Family<Histogram>& Histograms(const char* name, const char* help) {
    return Declare(prometheus::BuildHistogram(), name, help);
  }
  Family<Counter>& Counters(const char* name, const char* help) {
    return Declare(prometheus::BuildCounter(), name, help);
  }
  Family<Gauge>& Gauges(const char* name, const char* help) {
    return Declare(prometheus::BuildGauge(), name, help);
  }
  static std::vector<Histogram*> AddEach(Family<Histogram>& family, const char* label,
                                         std::span<const std::string_view> names) {
    return SeriesForEach(
        label, names, [&](const Labels& labels) -> auto& { return AddHistogram(family, labels); });
  }
  static std::vector<Gauge*> AddEach(Family<Gauge>& family, const char* label,
                                     std::span<const std::string_view> names) {
    return SeriesForEach(label, names,
                         [&](const Labels& labels) -> auto& { return family.Add(labels); });
  }
  Counter& Updates(const char* outcome, std::string_view reason) {
    return updates.Add({{"outcome", outcome}, {"reason", std::string(reason)}});
  }

  prometheus::Registry registry;
  prometheus::Registry reported_by_clients;  // MetricsScope::kPublic leaves these series out.

  std::vector<Histogram*> prepare = AddEach(
      Histograms("task_prepare_seconds", "Encoding a global model, once for each wire format."),
      "task", kTaskNames);
  std::vector<Histogram*> execute = AddEach(
      Histograms("task_execute_seconds", "From offering a task until its answer begins to come."),
      "task", kTaskNames);
  std::vector<Histogram*> fetch = AddEach(
      Histograms("result_fetch_seconds", "From then until all of the answer is in and checked."),
      "task", kTaskNames);
  Family<Histogram>& aggregation =
      Histograms("aggregation_seconds", "From the close of a round until it has a model.");
  Histogram& checkpoint =
      AddHistogram(Histograms("checkpoint_seconds", "Committing a model to disk."), {});
  std::vector<Histogram*> round_phases = AddEach(
      Histograms("round_phase_seconds", "Each phase that an attempt at a round spent time in."),
      "phase", kRoundPhases);

  Family<Counter>& rounds = Counters("rounds_total", "Attempts at a round that have ended.");
  Counter& good_rounds = rounds.Add({{"status", "ok"}});
  Counter& failed_rounds = rounds.Add({{"status", "failed"}});
  Family<Counter>& updates = Counters("updates_total", "What came of each client that was chosen.");
  Counter& late = Counters("late_answers_total", "Answers that came after their time.").Add({});
  Family<Counter>& bytes = Counters("transferred_bytes_total", "Messages to and from clients.");
  Counter& sent = bytes.Add({{"direction", "sent"}});
  Counter& received = bytes.Add({{"direction", "received"}});
  Gauge& loss = prometheus::BuildGauge()
                    .Name("fedagg_evaluation_loss")
                    .Help("The clients' mean, from their last evaluation.")
                    .Register(reported_by_clients)
                    .Add({});

  // It has a series only in a run with differential privacy.
  Family<Gauge>& epsilon = Gauges("privacy_epsilon", "The privacy that the run has spent.");

  std::mutex mutex;  // Keeps two scrapes from setting the gauges below at the same time.
  Gauge& round = Gauges("model_round", "The round that made the global model.").Add({});
  Gauge& planned = Gauges("planned_rounds", "The rounds that the run is to have.").Add({});
  std::vector<Gauge*> phases =
      AddEach(Gauges("phase", "1 for the phase that the server is in."), "phase", kPhaseNames);
  Gauge& phase_time = Gauges("phase_elapsed_seconds", "How long it has been in it.").Add({});
  std::vector<Gauge*> clients =
      AddEach(Gauges("clients", "Every client that the run knows."), "state", kClientStateNames);
  Gauge& host = Gauges("host_memory_bytes", "The server's resident memory.").Add({});
  Gauge& device = Gauges("device_memory_bytes", "What it has allocated on GPUs.").Add({});
  Family<Gauge>& held = Gauges("held_update_bytes", "Updates that are arriving or waiting.");
  Gauge& in_memory = held.Add({{"place", "memory"}});
  Gauge& spilled = held.Add({{"place", "disk"}});
};

Metrics::Metrics(const std::string& rule) : series_(std::make_unique<Series>()) {
  series_->loss.Set(NAN);
  for (const char* backend : {"cpu", "cuda"})
    AddHistogram(series_->aggregation, {{"rule", rule}, {"backend", backend}});
  for (const char* reason : {"used", "excluded", "round_failed"})
    series_->Updates("accepted", reason);
  for (const std::string_view reason :
       std::span(kTaskEndNames).subspan(static_cast<size_t>(TaskEnd::kInvalid))) {
    series_->Updates("rejected", reason);
  }
}

Metrics::~Metrics() = default;

void Metrics::OnPrepared(TaskKind task, Duration time) {
  series_->prepare.at(static_cast<size_t>(task))->Observe(Seconds(time));
}

void Metrics::OnAnswered(TaskKind task, Duration execute, Duration fetch) {
  series_->execute.at(static_cast<size_t>(task))->Observe(Seconds(execute));
  series_->fetch.at(static_cast<size_t>(task))->Observe(Seconds(fetch));
}

void Metrics::OnMessage(Direction direction, size_t bytes) {
  (direction == Direction::kSent ? series_->sent : series_->received)
      .Increment(static_cast<double>(bytes));
}

void Metrics::OnAggregated(const std::string& rule, const std::string& backend, double seconds) {
  AddHistogram(series_->aggregation, {{"rule", rule}, {"backend", backend}}).Observe(seconds);
}

void Metrics::OnCheckpoint(double seconds) { series_->checkpoint.Observe(seconds); }

void Metrics::OnEvaluation(const TaskResults& evaluation) {
  if (evaluation.loss) series_->loss.Set(*evaluation.loss);
}

void Metrics::OnAttempt(const RoundRecord& record) {
  Series& series = *series_;
  const auto [wait, fit, aggregate, save, evaluate] = record.seconds;
  for (size_t i = 0; const double seconds : {wait, fit, aggregate, save, evaluate}) {
    if (seconds > 0) series.round_phases.at(i)->Observe(seconds);
    ++i;
  }
  const auto excluded = static_cast<double>(Excluded(record).size());
  const auto accepted = static_cast<double>(record.fit.accepted.size());
  series.Updates("accepted", "excluded").Increment(excluded);
  series.Updates("accepted", record.failure ? "round_failed" : "used")
      .Increment(accepted - excluded);
  for (const auto& [client, end] : EndsOf(record, TaskKind::kFit)) {
    if (end != TaskEnd::kAccepted) series.Updates("rejected", NameOf(end)).Increment();
  }
  series.late.Increment(static_cast<double>(record.late.size()));
  OnEvaluation(record.evaluation);
  (record.failure ? series.failed_rounds : series.good_rounds).Increment();
}

std::string Metrics::Expose(const SampledMetrics& sample, MetricsScope scope) {
  Series& series = *series_;
  const RunGauges& run = sample.gauges;
  const auto set = [](Gauge& gauge, auto value) { gauge.Set(static_cast<double>(value)); };
  const std::lock_guard lock(series.mutex);
  set(series.round, run.round);
  set(series.planned, sample.rounds);
  for (size_t i = 0; Gauge * phase : series.phases) set(*phase, Phase(i++) == run.phase);
  set(series.phase_time, run.phase_seconds);
  for (size_t i = 0; Gauge * state : series.clients) set(*state, run.clients.at(i++));
  set(series.host, ProcFile("/proc/self/status").Size("VmRSS").value_or(0));
  set(series.device, sample.device_bytes);
  set(series.in_memory, sample.update_bytes_in_memory);
  set(series.spilled, sample.update_bytes_spilled);
  const prometheus::TextSerializer serializer;
  if (run.privacy) set(series.epsilon.Add({}), run.privacy->epsilon);
  std::vector<prometheus::MetricFamily> families = series.registry.Collect();
  if (run.has_secret_cohorts) std::erase_if(families, MayShowCohort);
  std::string text = serializer.Serialize(families);
  if (scope == MetricsScope::kAll && !run.privacy)  // Epsilon does not cover those figures.
    text += serializer.Serialize(series.reported_by_clients.Collect());
  return text;
}

}  // namespace fedagg
