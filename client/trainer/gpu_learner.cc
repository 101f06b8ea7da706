#include "client/trainer/gpu_learner.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "client/probe/probe.h"
#include "client/trainer/cpu_learner.h"
#include "client/trainer/mlp.h"
#include "core/log/log.h"
#include "core/math/random.h"

namespace fedagg {
namespace {

// A GPU adds in another order, so its results differ slightly. The self-check's training steps move
// many weights by a hundred times this tolerance.
constexpr double kTolerance = 1e-4;

Result<std::unique_ptr<Learner>> OpenGpuLearner() {
  const auto path = FEDAGG_TRY(LocateCudaModule(kLearnerModuleFile));
  const ScalarMap gpus = ProbeGpus();
  // A system that forbids the probe's child process may still have a working GPU, so try GPU 0.
  const auto device = gpus.empty() ? std::optional(0.0) : FindNumber(gpus, "gpu_index");
  if (!device) return Fail("the driver shows no GPU");
  const auto* module =
      FEDAGG_TRY(LoadModule<LearnerModule>(path, "FedaggLearnerModule", kLearnerModuleVersion));
  std::unique_ptr<Learner> learner = FEDAGG_TRY(module->open(static_cast<int>(*device)));
  FEDAGG_TRY(CheckAgainstCpu(*learner).In("the self-check failed on " + learner->Describe()));
  return learner;
}

// Trains on one full batch and one short batch. Returns the new weights, followed by the training
// loss, the test loss and the number of correct predictions.
Result<std::vector<double>> RunSelfCheck(Learner& learner) {
  const std::vector<uint8_t> labels = {3, 9, 0, 3, 6};
  const std::vector<size_t> order = {4, 0, 2, 1, 3};
  std::vector<uint8_t> pixels(labels.size() * kPixels);
  Random random(1);
  for (uint8_t& pixel : pixels) pixel = static_cast<uint8_t>(random.Below(256));

  Model mlp = FEDAGG_TRY(UntrainedMlp());
  const Weights weights = WeightsOf(mlp);
  const Score during = FEDAGG_TRY(learner.Train(weights, {pixels, labels, order}, 3, 0.05F));
  const Score after = FEDAGG_TRY(learner.Test(weights, {pixels, labels, order}));
  std::vector<double> results(weights.begin(), weights.end());
  results.insert(results.end(), {during.loss, after.loss, static_cast<double>(after.correct)});
  return results;
}

}  // namespace

Result<std::unique_ptr<Learner>> ChooseGpuLearner(BackendChoice choice) {
  if (choice == BackendChoice::kCpu) return nullptr;
  auto learner = OpenGpuLearner();
  if (learner.ok()) {
    LogInfo("training on {}", (*learner)->Describe());
    return learner;
  }
  if (choice == BackendChoice::kCuda) return std::move(learner).In("cannot use CUDA");
  LogInfo("training on the CPU: {}", learner.error().message);
  return nullptr;
}

Status CheckAgainstCpu(Learner& learner) {
  CpuLearner cpu;
  const std::vector<double> expected = FEDAGG_TRY(RunSelfCheck(cpu));
  const std::vector<double> actual = FEDAGG_TRY(RunSelfCheck(learner));
  const auto [wanted, got] = std::ranges::mismatch(expected, actual, [](double a, double b) {
    return std::abs(a - b) <= kTolerance * std::max(1.0, std::abs(a));
  });
  if (wanted == expected.end()) return {};
  return Fail("value {} is {}, where the CPU has {}", wanted - expected.begin(), *got, *wanted);
}

}  // namespace fedagg
