// Times each rule on the CPU against one read of its input, and exits 1 if a target is missed.

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include "bench/read_floor.h"
#include "core/aggregate/catalog.h"
#include "core/backend/cpu/cpu_backend.h"
#include "core/base/buffer.h"
#include "core/base/random.h"

namespace fedagg::bench {
namespace {

constexpr size_t kUpdates = 32;
constexpr size_t kByzantine = 7;
constexpr size_t kColumns = 11'700'096;  // ResNet-18, near enough, in whole vectors.
constexpr int kRepetitions = 9;

// Honest updates that differ a little, and attackers further off.
class Workload {
 public:
  Workload() : out_(*Buffer::Allocate(kColumns * sizeof(float))) {
    for (size_t i = 0; i < kUpdates; ++i) {
      Buffer& row = buffers_.emplace_back(*Buffer::Allocate(kColumns * sizeof(float)));
      Random shared(0);
      Random own(i + 1);
      const double spread = i < kByzantine ? 1e-2 : 1e-4;
      for (float& value : row.as<float>()) {
        value = static_cast<float>(shared.Uniform(-0.1, 0.1) + own.Uniform(-spread, spread));
      }
      rows_.push_back(row.bytes().data());
    }
  }

  Rows rows() const { return {DType::kF32, rows_, kColumns}; }
  Batch batch() { return {{{rows(), out_.bytes().data()}}, std::vector(kUpdates, 600.0)}; }

 private:
  std::vector<Buffer> buffers_;
  std::vector<const std::byte*> rows_;
  Buffer out_;
};

// Keeps the median time of each benchmark.
class Medians final : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context&) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.aggregate_name != "median") continue;
      milliseconds[run.run_name.function_name] = run.GetAdjustedRealTime();
    }
  }

  std::map<std::string, double> milliseconds;
};

void Register(const std::string& name, const std::function<void()>& work) {
  const auto repeat = [work](benchmark::State& state) {
    while (state.KeepRunning()) work();
  };
  benchmark::RegisterBenchmark(name.c_str(), repeat)
      ->Iterations(2)
      ->Repetitions(kRepetitions)
      ->UseRealTime()
      ->Unit(benchmark::kMillisecond);
}

bool Report(const std::map<std::string, double>& milliseconds) {
  const std::map<std::string, double> targets = {{"median", 2.5}, {"krum", 4.0}};
  double read = std::numeric_limits<double>::infinity();
  for (const auto& [name, time] : milliseconds) {
    if (name.starts_with("read")) read = std::min(read, time);
  }
  bool met = true;
  fmt::print("{:<14}{:>8}{:>8}  target\n", "", "ms", "reads");
  for (const auto& [name, time] : milliseconds) {
    fmt::print("{:<14}{:>8.1f}{:>8.2f}", name, time, time / read);
    if (const auto target = targets.find(name); target != targets.end()) {
      const bool within = time / read <= target->second;
      fmt::print("  {} {}", target->second, within ? "met" : "MISSED");
      met = met && within;
    }
    fmt::print("\n");
  }
  return met;
}

bool Run() {
  Workload workload;
  const auto backend = MakeCpuBackend();
  fmt::print("n = {}, f = {}, d = {}, float32; {}; medians of {}\n", kUpdates, kByzantine, kColumns,
             backend->Describe(), kRepetitions);

  for (const size_t streams : {1, 2, 4, 8}) {
    Register(fmt::format("read {} at once", streams),
             [&, streams] { benchmark::DoNotOptimize(ReadOnce(workload.rows(), streams)); });
  }
  for (const std::string_view name : RuleNames()) {
    const std::shared_ptr rule = std::move(MakeRule({std::string(name), kByzantine})->rule);
    Register(std::string(name),
             [&, rule] { FEDAGG_CHECK(rule->Apply(*backend, workload.batch()).ok()); });
  }
  Medians medians;
  benchmark::RunSpecifiedBenchmarks(&medians);
  return Report(medians.milliseconds);
}

}  // namespace
}  // namespace fedagg::bench

int main(int, char** argv) {
  // Interleaving spreads a noisy neighbour over the floor and the rules alike.
  std::string interleave = "--benchmark_enable_random_interleaving=true";
  std::vector<char*> arguments = {argv[0], interleave.data()};
  int count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  return fedagg::bench::Run() ? 0 : 1;
}
