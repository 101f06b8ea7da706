#pragma once

#include <memory>

#include "core/aggregate/aggregator.h"
#include "core/aggregate/synthetic_updates.h"

// Measures the time of rounds that run as they do in the server.
namespace fedagg {

struct RoundSeconds {
  double whole;       // For the whole round, when all updates are already in host memory.
  double after_last;  // From the last update to the new model. Clients wait this long.
};

// Runs the same round repeatedly on one back end.
class BackendBenchmark {
 public:
  // `backend` and `synthetic` must outlive the benchmark.
  static Result<BackendBenchmark> Make(Pipeline pipeline, Backend& backend,
                                       const SyntheticUpdates& synthetic);

  // Runs one round. The first call also includes the time to allocate memory and load kernels.
  Result<RoundSeconds> Run();

 private:
  BackendBenchmark(Backend& backend, const SyntheticUpdates& synthetic)
      : backend_(&backend), synthetic_(&synthetic) {}

  Backend* backend_;
  const SyntheticUpdates* synthetic_;
  std::vector<std::string> names_;
  std::unique_ptr<Aggregator> aggregator_;
};

// The estimated seconds from a round's last update to its model, on each back end. `updates` and
// `update_bytes` give the size of the trial on which the estimate is based.
struct Costs {
  double cpu;
  double gpu;
  size_t updates;
  size_t update_bytes;
};

// The time that one trial took with updates of `bytes` bytes.
struct TrialPoint {
  double bytes;
  double seconds;
};

// Estimates the time for updates of `bytes`, which is at least `larger.bytes`. A round has a fixed
// cost and a cost per byte. Two trials separate these, so that only the cost per byte is scaled up.
double Extrapolate(TrialPoint smaller, TrialPoint larger, double bytes);

// Times `pipeline` on both back ends, with synthetic updates that resemble `schema`. Their number
// and size are limited so that this takes only a few seconds. If some updates would not fit on the
// GPU, the GPU's cost includes the time to upload them.
Result<Costs> MeasureCosts(const Pipeline& pipeline, const Schema& schema, size_t updates,
                           Backend& cpu, Backend& gpu);

}  // namespace fedagg
