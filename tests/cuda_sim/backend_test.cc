#include "core/aggregate/aggregator.h"
#include "core/aggregate/synthetic_updates.h"
#include "core/backend/cpu/cpu_backend.h"
#include "core/backend/loader.h"
#include "tests/conformance/conformance.h"
#include "tests/cuda_sim/machine.h"
#include "tests/cuda_sim/simulated.h"

namespace fedagg {
namespace {

using sim::Counts;
using sim::Schedule;

BackendUnderTest Simulated(std::string name, Schedule schedule, const std::vector<int>& devices,
                           TileLimits limits = sim::kSmallTiles) {
  return {std::move(name), nullptr, [=] {
            sim::Configure({schedule});
            return sim::Open(devices, limits);
          }};
}

auto SimulatedBackends() {
  return testing::Values(Simulated("LazyOnTwo", Schedule::kOnlyWhatIsAwaited, {0, 1}),
                         Simulated("OldestFirstOnOneTwice", Schedule::kOldestStreamFirst, {1, 1}),
                         Simulated("NewestFirstOnOne", Schedule::kNewestStreamFirst, {2}),
                         Simulated("RandomOnThree", Schedule::kRandom, {3, 0, 1}),
                         Simulated("Shipped", Schedule::kOnlyWhatIsAwaited, {0}, {}));
}

INSTANTIATE_TEST_SUITE_P(Simulator, Conformance, SimulatedBackends(),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Simulator, OnDevices, SimulatedBackends(),
                         testing::PrintToStringParamName());

// Rounds of nine updates, as the server runs them.
class Rounds {
 public:
  static constexpr size_t kUpdates = 9;
  static constexpr size_t kRowBytes = 6400 * sizeof(float);

  Rounds(Backend& backend, const PipelineSpec& spec)
      : aggregator_(*Aggregator::Make(*Pipeline::Make(spec), backend, synthetic_.reference())) {}

  void AddAll() {
    for (size_t i = 0; i < kUpdates; ++i) {
      aggregator_->Add(std::to_string(i), 1, synthetic_.updates()[i]);
    }
  }

  RoundResult Finish() { return *aggregator_->Finish(); }

  RoundResult Run() {
    AddAll();
    return Finish();
  }

 private:
  SyntheticUpdates synthetic_ =
      *SyntheticUpdates::Make(DType::kF32, kUpdates, kRowBytes / sizeof(float), 1);
  std::unique_ptr<Aggregator> aggregator_;
};

std::vector<PipelineSpec> SomePipelines() {
  return {{.optimizer = "fedadam"},
          {.options = {{"max_norm", 1.0}}, .pre = {"clip"}},
          {.rule = "median", .optimizer = "fedyogi"},
          {.rule = "multi-krum", .byzantine = 1},
          {.rule = "bulyan", .byzantine = 1, .optimizer = "fedavgm"},
          {.rule = "trimmed-mean", .byzantine = 1, .pre = {"nnm"}}};
}

class CudaBackend : public testing::Test {
 protected:
  CudaBackend() { sim::Configure({}); }
};

TEST_F(CudaBackend, AfterTheLastUpdateNoRowGoesToTheDevice) {
  const auto backend = *sim::Open({0, 1}, {});
  for (const PipelineSpec& spec : SomePipelines()) {
    SCOPED_TRACE(spec.rule);
    Rounds rounds(*backend, spec);
    rounds.Run();
    EXPECT_GE(sim::CountIncrease(&Counts::bytes_to_devices, [&] { rounds.AddAll(); }),
              Rounds::kUpdates * Rounds::kRowBytes);
    EXPECT_LT(sim::CountIncrease(&Counts::bytes_to_devices, [&] { rounds.Finish(); }),
              Rounds::kRowBytes / 4);
  }
}

TEST_F(CudaBackend, ASteadyRoundAllocatesNothing) {
  for (const PipelineSpec& spec : SomePipelines()) {
    const auto backend = *sim::Open({0, 1});
    Rounds rounds(*backend, spec);
    rounds.Run();
    rounds.Run();
    EXPECT_EQ(sim::CountIncrease(&Counts::allocations, [&] { rounds.Run(); }), 0) << spec.rule;
  }
}

TEST_F(CudaBackend, RowsThatDoNotFitAreStreamed) {
  const PipelineSpec spec{.rule = "bulyan", .byzantine = 1};
  const RoundResult expected = Rounds(**sim::Open({0}), spec).Run();

  const auto backend = *sim::Open({0});
  const size_t room = *backend->accelerator()->FreeBytes();
  sim::Configure({.device_bytes = sim::Setup().device_bytes - room + 7 * Rounds::kRowBytes / 2});
  Rounds rounds(*backend, spec);
  EXPECT_EQ(sim::CountIncrease(&Counts::bytes_to_devices, [&] { rounds.AddAll(); }),
            3 * Rounds::kRowBytes);
  const RoundResult actual = rounds.Finish();
  EXPECT_EQ(actual.kept, expected.kept);
  EXPECT_EQ(ValuesOf(*actual.model, 0), ValuesOf(*expected.model, 0));
}

TEST_F(CudaBackend, SeveralDevicesGiveWhatOneDoes) {
  for (const PipelineSpec& spec : SomePipelines()) {
    const RoundResult one = Rounds(**sim::Open({0}), spec).Run();
    for (const bool has_nccl : {false, true}) {
      sim::Configure({.has_nccl = has_nccl});
      const RoundResult four = Rounds(**sim::Open({0, 1, 2, 3}), spec).Run();
      EXPECT_EQ(ValuesOf(*four.model, 0), ValuesOf(*one.model, 0)) << spec.rule;
      EXPECT_EQ(four.kept, one.kept);
      for (const auto& [client, score] : one.scores) {
        EXPECT_NEAR(four.scores.at(client), score, 1e-12 * score);
      }
    }
  }
}

TEST_F(CudaBackend, OnAJetsonTheHostSaysWhatMemoryIsFree) {
  for (const bool integrated : {false, true}) {
    sim::Configure({.device_bytes = size_t{100} << 20, .integrated = integrated});
    EXPECT_EQ(*(*sim::Open({0}, {}))->accelerator()->FreeBytes() > 0, integrated);
  }
}

TEST_F(CudaBackend, NamesADriverThatIsTooOld) {
  sim::Configure({.driver_version = 11080});
  EXPECT_THAT(sim::Open({0}), FailsWith("the driver is for CUDA 11.8, but this was built with 1"));
}

TEST_F(CudaBackend, RefusesAGpuThatIsNotThere) {
  EXPECT_THAT(sim::Open({0, 4}), FailsWith("there is no GPU 4: CUDA sees 4 GPUs"));
}

TEST_F(CudaBackend, RefusesAnArrayOnAnotherGpu) {
  const auto backend = *sim::Open({0});
  cudaSetDevice(1);
  cuda::DeviceMemory memory;
  ASSERT_THAT(memory.Reserve(64, "a test"), IsOk());
  const std::byte* const row = memory.data();
  EXPECT_THAT(FindNotFinite(*backend, {DType::kF32, {&row, 1}, 16}), FailsWith("is on GPU 1"));
}

TEST_F(CudaBackend, ReachesColumnsPastFourBillion) {
  constexpr size_t kColumns = (size_t{1} << 32) + 5;
  sim::Configure({.device_bytes = size_t{64} << 30, .only_last_block = true});
  const auto backend = *sim::Open({0});
  cuda::DeviceMemory row;
  cuda::DeviceMemory out;
  ASSERT_THAT(row.Reserve(kColumns * sizeof(float), "a test"), IsOk());
  ASSERT_THAT(out.Reserve(kColumns * sizeof(float), "a test"), IsOk());
  const auto on_device = [](auto access) {
    sim::Machine::Get().Open(0);
    const float value = access();
    sim::Machine::Get().Open(std::nullopt);
    return value;
  };
  const std::array<const std::byte*, 3> data = {row.data(), row.data(), row.data()};
  const Rows rows{DType::kF32, data, kColumns};
  // These are the last columns of the first tile and of the last tile.
  for (const size_t column : {(size_t{1} << 30) - 1, kColumns - 1}) {
    const auto result = [&] { return out.data<float>()[column]; };
    on_device([&] { return row.data<float>()[column] = 5; });
    ASSERT_THAT(backend->Combine(rows, Values{1, 2, 4}, 1, out.data()), IsOk());
    EXPECT_EQ(on_device(result), 35);
    ASSERT_THAT(backend->OrderedMean(rows, Window::Median(3), out.data()), IsOk());
    EXPECT_EQ(on_device(result), 5);
  }
}

TEST_F(CudaBackend, OneThatComputesWronglyFailsTheSelfCheck) {
  const BackendModule& module = *FedaggBackendModule();
  EXPECT_THAT(OpenChecked(module, {}), IsOk());
  sim::Configure({.only_last_block = true});
  EXPECT_THAT(OpenChecked(module, {}),
              FailsWith("self-check failed on simulator (not a GPU), compute capability 0.0, 16"));
  EXPECT_THAT(OpenChecked(module, {}), FailsWith("cuda and cpu differ in the weighted sum"));
}

}  // namespace
}  // namespace fedagg
