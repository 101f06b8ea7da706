// Compares every rule on a real GPU with the CPU, at realistic sizes.

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_reduce.h>

#include <cmath>

#include "core/aggregate/aggregator.h"
#include "core/aggregate/synthetic_updates.h"
#include "core/backend/cpu/cpu_backend.h"
#include "tests/conformance/conformance.h"
#include "tests/conformance/real_gpu.h"

namespace fedagg {
namespace {

struct Case {
  std::string name;
  DType dtype;
  size_t clients;
  size_t size;
  std::vector<int> devices = {0};
  TileLimits limits;
};

void PrintTo(const Case& one, std::ostream* out) { *out << one.name; }

std::vector<PipelineSpec> PipelinesFor(size_t clients) {
  const size_t f = std::min<size_t>((clients - 3) / 4, 2);
  std::vector<PipelineSpec> specs = {{.optimizer = "fedadam"},
                                     {"median", f, {}, {"nnm"}},
                                     {"krum", f, {{"seed", int64_t{1}}}, {"bucketing"}},
                                     {"fedavg", f, {}, {"arc"}}};
  for (const std::string_view rule : RuleNames()) {
    PipelineSpec& spec = specs.emplace_back(PipelineSpec{std::string(rule), f});
    if (rule == "centered-clipping") spec.options["tau"] = 10.0;
    if (rule == "monna") spec.options["trusted"] = std::to_string(clients - 1);
  }
  // The rules that try every subset refuse many clients.
  std::erase_if(specs, [&](const PipelineSpec& spec) {
    return (spec.rule == "mda" || spec.rule == "smea") && clients > 32;
  });
  return specs;
}

// The largest difference between the values, in units of the dtype's spacing at the typical size of
// a weight.
double LargestGap(DType dtype, Bytes a, Bytes b) {
  using Elements = tbb::blocked_range<size_t>;
  const auto gap_in = [&](const Elements& range, double largest) {
    for (size_t i = range.begin(); i < range.end(); ++i) {
      const double gap = std::abs(LoadNumber(dtype, a, i) - LoadNumber(dtype, b, i));
      largest = std::max(largest, std::isnan(gap) ? HUGE_VAL : gap);
    }
    return largest;
  };
  const auto larger = [](double x, double y) { return std::max(x, y); };
  return tbb::parallel_reduce(Elements(0, a.size() / SizeOf(dtype)), 0.0, gap_in, larger) /
         Spacing(dtype == DType::kF64 ? DType::kF32 : dtype, 0.1);
}

struct Outcome {
  SealedModel model;
  std::vector<std::string> kept;
  Values scores;
};

// The updates are not mirrored, so they stream through a GPU in tiles.
Outcome FromHostMemory(Backend& backend, const Pipeline& pipeline,
                       const SyntheticUpdates& synthetic) {
  auto model = std::make_shared<Model>(*Model::Allocate(synthetic.reference()->shared_schema()));
  std::ranges::fill(model->tensor(0), std::byte{0xFF});
  RawRound round = synthetic.round();
  round.explain = true;
  PipelineRunner runner(pipeline, backend);
  const auto filtered = AggregateFinite(runner, round, std::array{model->tensor(0).data()});
  EXPECT_THAT(filtered, IsOk());
  Outcome outcome{model, {}, filtered->ranking.scores};
  for (const size_t i : filtered->ranking.kept) outcome.kept.push_back(std::to_string(i));
  return outcome;
}

// As in a server: each update goes from registered memory to a GPU as it arrives.
Outcome AsTheyArrive(Backend& backend, const Pipeline& pipeline,
                     const SyntheticUpdates& synthetic) {
  const auto aggregator = *Aggregator::Make(pipeline, backend, synthetic.reference());
  for (size_t i = 0; i < synthetic.updates().size(); ++i) {
    aggregator->Add(std::to_string(i), static_cast<double>(100 + i), synthetic.updates()[i]);
  }
  const auto aggregate = aggregator->Finish();
  EXPECT_THAT(aggregate, IsOk());
  Outcome outcome{aggregate->model, aggregate->kept};
  for (const auto& [name, score] : aggregate->scores) outcome.scores.push_back(score);
  return outcome;
}

void ExpectAlike(DType dtype, const Outcome& actual, const Outcome& expected) {
  EXPECT_LE(LargestGap(dtype, actual.model->tensor(0), expected.model->tensor(0)), 2);
  EXPECT_THAT(actual.kept, testing::UnorderedElementsAreArray(expected.kept));
  ASSERT_EQ(actual.scores.size(), expected.scores.size());
  for (size_t i = 0; i < actual.scores.size(); ++i) {
    EXPECT_NEAR(actual.scores[i], expected.scores[i], 3e-6 * expected.scores[i]) << i;
  }
}

class FullSize : public testing::TestWithParam<Case> {};

INSTANTIATE_TEST_SUITE_P(
    Gpu, FullSize,
    testing::Values(
        Case{"ResNet18", DType::kF32, 32, 11'689'512},
        Case{"Clients128", DType::kF32, 128, 1'000'000},
        Case{"Clients300", DType::kF32, 300, 100'003},
        Case{"BFloat16", DType::kBF16, 32, 3'000'001}, Case{"Float16", DType::kF16, 50, 1'500'000},
        Case{"Float64", DType::kF64, 20, 1'000'000},
        Case{"TwoShares", DType::kF32, 32, 2'000'000, {0, 0}},
        Case{"MappedAsOnAJetson", DType::kF32, 14, 1'000'000, {0}, {.maps_host_memory = true}}),
    testing::PrintToStringParamName());

TEST_P(FullSize, EveryRuleGivesWhatTheCpuDoes) {
  const auto& [name, dtype, clients, size, devices, limits] = GetParam();
  if (const std::string why = WhyNoGpu(0); !why.empty()) GTEST_SKIP() << why;
  const auto cpu = MakeCpuBackend();
  const SyntheticUpdates synthetic = *SyntheticUpdates::Make(dtype, clients, size, 2);
  // The first back end stages the updates. The second registers their memory, and reads it
  // directly.
  const auto staging = *OpenRealGpus(devices, limits);
  const auto registering = *OpenRealGpus(devices, limits);
  const Buffer& first = synthetic.updates().front()->buffer();
  const Result<bool> registered = registering->accelerator()->Register(first);
  ASSERT_THAT(registered, IsOk());
  ASSERT_EQ(*registered, !first.own_pages().empty());
  const auto check = [&](Backend& gpu, auto run, const Pipeline& pipeline,
                         const Outcome& expected) {
    ExpectAlike(dtype, run(gpu, pipeline, synthetic), expected);
  };
  for (const PipelineSpec& spec : PipelinesFor(clients)) {
    const Pipeline pipeline = *Pipeline::Make(spec);
    SCOPED_TRACE(pipeline.Describe());
    const Outcome streamed = FromHostMemory(*cpu, pipeline, synthetic);
    check(*staging, FromHostMemory, pipeline, streamed);
    check(*registering, AsTheyArrive, pipeline, AsTheyArrive(*cpu, pipeline, synthetic));
    check(*registering, FromHostMemory, pipeline, streamed);
  }
}

}  // namespace
}  // namespace fedagg
