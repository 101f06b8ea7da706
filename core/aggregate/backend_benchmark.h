#pragma once

#include <memory>

#include "core/aggregate/aggregator.h"
#include "core/aggregate/synthetic_updates.h"

// Timing rounds as the server runs them.
namespace fedagg {

struct RoundSeconds {
  double whole;       // With all the updates at hand, in host memory.
  double after_last;  // From the last one to the model, which is what clients wait for.
};

class BackendBenchmark {
 public:
  // `backend` and `workload` must outlive it.
  static Result<BackendBenchmark> Make(Pipeline method, Backend& backend,
                                       const SyntheticUpdates& workload);

  // The first run also pays for memory, and for loading kernels.
  Result<RoundSeconds> Run();

 private:
  BackendBenchmark(Backend& backend, const SyntheticUpdates& workload)
      : backend_(&backend), workload_(&workload) {}

  Backend* backend_;
  const SyntheticUpdates* workload_;
  std::vector<std::string> names_;
  std::unique_ptr<Aggregator> aggregator_;
  SealedModel global_;
};

// What a round would take after its last update, in seconds, and the size of the trial.
struct Costs {
  double cpu;
  double gpu;
  size_t updates;
  size_t update_bytes;
};

// One trial's time, for updates of so many bytes.
struct TrialPoint {
  double bytes;
  double seconds;
};

// The time for updates of `bytes`, which is at least the larger trial's. A round has a fixed cost
// and a cost per byte. Two sizes tell them apart, so that only the second is scaled up.
double Extrapolate(TrialPoint smaller, TrialPoint larger, double bytes);

// Tries `method` on both, with made-up updates like the schema's, but no more of them and no larger
// than a few seconds allow. The share that would not fit the GPU is charged for its upload.
Result<Costs> MeasureCosts(const Pipeline& method, const Schema& schema, size_t updates,
                           Backend& cpu, Backend& gpu);

}  // namespace fedagg
