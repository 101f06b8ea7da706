// Tests which bytes are copied to and from the GPU, from which memory, and in how many calls.

#include <numeric>

#include "bench/lib/state_dict.h"
#include "core/aggregate/aggregator.h"
#include "core/aggregate/synthetic_updates.h"
#include "core/backend/cpu/cpu_backend.h"
#include "cuda/host_registry.h"
#include "tests/conformance/conformance.h"
#include "tests/cuda_sim/simulated.h"

namespace fedagg {
namespace {

using sim::Counts;

class Transfers : public testing::Test {
 protected:
  Transfers() { sim::Configure({}); }
  void TearDown() override { EXPECT_EQ(sim::LiveResources(), 0); }
};

TEST_F(Transfers, AStateDictTakesAFewLaunchesAndKrumTwoDownloads) {
  // Large enough to have buffers, and for Krum to take a sample.
  constexpr size_t kValues = 200'000;
  const SyntheticUpdates synthetic = *SyntheticUpdates::Make(DType::kF32, 7, kValues, 1);
  const auto backend = *sim::Open({0}, {});
  std::vector<float> result(kValues);
  std::vector<std::unique_ptr<Mirror>> mirrors;
  const auto mirror = [&](Bytes row) {
    mirrors.push_back(*backend->accelerator()->NewMirror(DType::kF32, row));
    ASSERT_THAT(mirrors.back()->Upload(), IsOk());
  };
  for (const SealedModel& update : synthetic.updates()) mirror(update->tensor(0));
  mirror(std::as_bytes(std::span(result)));

  const auto state_dict = *bench::StateDict::Make(DType::kF32, kValues);
  RawRound round = state_dict.Cut(synthetic.round());
  round.reference.clear();
  ASSERT_EQ(round.schema.tensors().size(), 102);
  const auto expect = [&](const PipelineSpec& spec, size_t launches, size_t downloads) {
    PipelineRunner runner(*Pipeline::Make(spec), *backend);
    const Counts before = sim::counts();
    ASSERT_THAT(
        AggregateFinite(runner, round, state_dict.Cut(reinterpret_cast<std::byte*>(result.data()))),
        IsOk());
    EXPECT_EQ(sim::counts().launches - before.launches, launches) << spec.rule;
    EXPECT_EQ(sim::counts().downloads - before.downloads, downloads) << spec.rule;
  };
  // One launch for the weights, and one for BatchNorm's statistics.
  expect({}, 2, 0);
  expect({.rule = "median"}, 2, 0);
  // The sample and the whole model each need a launch for the products, a launch to add them up,
  // and a download.
  expect({.rule = "krum", .byzantine = 1}, 6, 2);
}

// A model that is just large enough to have pages of its own.
class Registered : public Transfers {
 protected:
  static constexpr size_t kUpdates = 3;
  static constexpr size_t kRowBytes = size_t{2} << 20;

  Values Round(Backend& backend, const PipelineSpec& spec) const {
    const auto aggregator =
        *Aggregator::Make(*Pipeline::Make(spec), backend, synthetic.reference());
    for (size_t i = 0; i < kUpdates; ++i) {
      aggregator->Add(std::to_string(i), 1, synthetic.updates()[i]);
    }
    return ValuesOf(*aggregator->Finish()->model, 0);
  }

  SyntheticUpdates synthetic =
      *SyntheticUpdates::Make(DType::kF64, kUpdates, kRowBytes / sizeof(double), 1);
};

TEST_F(Registered, UpdatesAndTheModelAreCopiedInPlace) {
  const auto backend = *sim::Open({0, 1}, {.input = 1 << 20});
  for (const PipelineSpec& spec : {PipelineSpec{}, PipelineSpec{.rule = "median"}}) {
    const Values expected = Round(*MakeCpuBackend(), spec);
    EXPECT_EQ(sim::CountIncrease(&Counts::bytes_in_place,
                                 [&] { EXPECT_EQ(Round(*backend, spec), expected); }),
              (kUpdates + 1) * kRowBytes);
  }
}

TEST_F(Registered, OnAJetsonNoRowIsCopied) {
  sim::Configure({.integrated = true});
  const auto backend = *sim::Open({0}, {});
  for (const PipelineSpec& spec : {PipelineSpec{}, PipelineSpec{.rule = "median"}}) {
    const Values expected = Round(*MakeCpuBackend(), spec);
    const Counts before = sim::counts();
    EXPECT_EQ(Round(*backend, spec), expected);
    EXPECT_LT(sim::counts().bytes_to_devices - before.bytes_to_devices, 1000);
    EXPECT_LT(sim::counts().bytes_to_host - before.bytes_to_host, 1000);
  }
}

TEST_F(Registered, ARefusalLeavesTheUpdatesToBeStaged) {
  const Values expected = Round(*MakeCpuBackend(), {});
  for (const std::string_view call : {"cudaHostRegister", "cudaHostGetDevicePointer"}) {
    const auto backend = *sim::Open({0}, {});
    sim::FailAfter(call == "cudaHostRegister" ? 1 : 2);
    EXPECT_THAT(backend->accelerator()->Register(synthetic.updates()[0]->buffer()),
                FailsWith("would not register more than 0"));
    ASSERT_EQ(sim::TakeFailure(), call);
    EXPECT_EQ(backend->accelerator()->TakeDeviceError(), DeviceError::kNone);
    EXPECT_EQ(sim::CountIncrease(&Counts::bytes_in_place,
                                 [&] { EXPECT_EQ(Round(*backend, {}), expected); }),
              0);
  }
}

TEST_F(Registered, ADiscardedUpdateIsNotFreedWhileItIsBeingCopied) {
  const auto backend = *sim::Open({0}, {});
  const auto aggregator =
      *Aggregator::Make(*Pipeline::Make({.rule = "median"}), *backend, synthetic.reference());
  const size_t live = sim::LiveResources();
  aggregator->Add("only", 1, std::make_shared<Model>(*synthetic.reference()->Copy()));
  EXPECT_EQ(sim::LiveResources(), live + 2);  // Its registration, and its mirror.
  aggregator->Discard();
  EXPECT_THAT(backend->accelerator()->WaitForDevices(), IsOk());
  EXPECT_EQ(sim::LiveResources(), live + 1);
}

TEST_F(Registered, OnlyWholePagesWithinTheBudgetAre) {
  const auto folder = std::filesystem::temp_directory_path();
  cuda::HostRegistry registry(0, 3 * kRowBytes / 2);
  const auto takes = [&](const Buffer& buffer) {
    const bool registered = *registry.Register(buffer);
    EXPECT_EQ(registry.Find(buffer.bytes()) != nullptr, registered);
    return registered;
  };
  EXPECT_FALSE(takes(*Buffer::Allocate(1000)));
  EXPECT_FALSE(takes(*Buffer::InFile(folder, kRowBytes)));
  std::optional<Buffer> first = *Buffer::Allocate(kRowBytes);
  const Buffer second = *Buffer::Allocate(kRowBytes);
  EXPECT_TRUE(takes(*first));
  EXPECT_FALSE(takes(second));
  first = *Buffer::Allocate(10);
  EXPECT_TRUE(takes(second));
}

TEST_F(Transfers, PiecesOfAnySizeGoThereAndBack) {
  const auto backend = *sim::Open({0});
  std::vector<uint8_t> sent(20'000);
  std::iota(sent.begin(), sent.end(), 0);
  std::vector<uint8_t> received(sent.size());
  cuda::DeviceMemory memory;
  ASSERT_THAT(memory.Reserve(sent.size(), "a test"), IsOk());
  std::vector<ByteCopy> there;
  std::vector<ByteCopy> back;
  for (size_t done = 0; done < sent.size();) {
    const size_t size =
        std::min(there.size() == 300 ? 9000 : there.size() % 17, sent.size() - done);
    there.push_back({reinterpret_cast<std::byte*>(&sent[done]), memory.data() + done, size});
    back.push_back({memory.data() + done, reinterpret_cast<std::byte*>(&received[done]), size});
    done += size;
  }
  ASSERT_THAT(backend->accelerator()->CopyToDevice(there), IsOk());
  const size_t downloads = sim::CountIncrease(
      &Counts::downloads, [&] { ASSERT_THAT(backend->accelerator()->CopyToHost(back), IsOk()); });
  EXPECT_EQ(received, sent);
  EXPECT_LT(downloads, back.size() / 10);
}

}  // namespace
}  // namespace fedagg
