// Tests the sum across devices through NCCL, and also the simulator's model of NCCL.

#include <set>

#include "core/backend/loader.h"
#include "cuda/all_reduce.h"
#include "tests/conformance/conformance.h"
#include "tests/cuda_sim/simulated.h"

namespace fedagg {
namespace {

using cuda::NcclApi;
using sim::Counts;
using sim::NcclFault;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr Duration kShortTimeout = std::chrono::milliseconds(1);

// SquaredDistance compares a row of ones with a row of zeros. With this many columns, every device
// gets a shard.
constexpr size_t kColumns = 6400;
double SquaredDistance(Backend& backend) {
  const EncodedRows rows(DType::kF32, {Values(kColumns, 1), Values(kColumns, 0)});
  Values norms(1);
  EXPECT_THAT(backend.Norms(rows.rows(), norms), IsOk());
  return norms.front();
}

class Nccl : public testing::Test {
 protected:
  Nccl() { sim::Configure({}); }

  void SetUp() override {
    ASSERT_THAT(cuda::OpenDevices(std::array{0, 1}, sim::kSmallTiles, devices), IsOk());
  }

  void TearDown() override {
    sim::Configure({});
    devices.clear();
    EXPECT_EQ(sim::LiveResources(), 0);
  }

  // Queues a total of 10 on the first device, and of 20 on the second.
  void UploadTotals() {
    double total = 0;
    for (cuda::Device& device : devices) {
      cuda::StreamSlot& slot = device.slots.front();
      ASSERT_THAT(device.Select(), IsOk());
      ASSERT_THAT(slot.totals.Reserve(sizeof(double), "a test"), IsOk());
      *slot.totals.host.data<double>() = total += 10;
      slot.busy = true;
      ASSERT_THAT(slot.totals.Upload(sizeof(double), slot.stream.get()), IsOk());
    }
  }

  void ExpectTheRightSum(cuda::AllReduce& all_reduce) {
    ASSERT_THAT(cuda::WaitForAll(devices), IsOk());
    UploadTotals();
    const auto sums = all_reduce.SumTotals(1);
    ASSERT_THAT(sums, IsOk());
    EXPECT_THAT(*sums, ElementsAre(30));
  }

  cuda::Devices devices;
};

TEST_F(Nccl, IsLoadedAndUsedOnlyForSeveralCards) {
  const auto check = [](const std::vector<int>& ordinals, size_t loads, size_t all_reduces) {
    const size_t loads_before = sim::counts().nccl_loads;
    const auto backend = *sim::Open(ordinals);
    const auto measure = [&] { EXPECT_EQ(SquaredDistance(*backend), kColumns); };
    EXPECT_EQ(sim::CountIncrease(&Counts::all_reduces, measure), all_reduces);
    EXPECT_EQ(sim::counts().nccl_loads - loads_before, loads);
    return backend->Describe();
  };
  check({1}, 0, 0);
  EXPECT_THAT(check({1, 1}, 0, 0), HasSubstr("joined by the host: NCCL takes each GPU only once"));
  EXPECT_THAT(check({0, 1}, 1, 1), HasSubstr("joined by NCCL"));
  sim::Configure({.has_nccl = false});
  EXPECT_THAT(check({0, 1}, 1, 0), HasSubstr("joined by the host: libnccl.so.2 is absent"));
}

TEST_F(Nccl, TheHostAddsIfStartingOrTheTrialSumGoesWrong) {
  const std::pair<NcclFault, const char*> cases[] = {
      {NcclFault::kStartFails, "failed while starting"},
      {NcclFault::kStartHangs, "did not finish starting in 0.001 s"},
      {NcclFault::kConnectingFails, "failed while adding"},
      {NcclFault::kConnectingHangs, "did not finish adding"},
      {NcclFault::kSumFails, "failed while adding"},
      {NcclFault::kSumHangs, "did not finish adding"},
      {NcclFault::kSumIsWrong, "gave 1 for a trial sum of 3"}};
  for (const auto& [fault, cause] : cases) {
    SCOPED_TRACE(static_cast<int>(fault));
    sim::Configure({.nccl_fault = fault});
    cuda::AllReduce all_reduce(devices, kShortTimeout);
    EXPECT_THAT(all_reduce.description(),
                HasSubstr(fmt::format("joined by the host: NCCL {}", cause)));
    EXPECT_EQ(cuda::TakeDeviceError(), DeviceError::kNone);
    ExpectTheRightSum(all_reduce);
  }
}

TEST_F(Nccl, CardsThatCannotReachEachOtherStillPassTheSelfCheck) {
  sim::Configure({.nccl_fault = NcclFault::kConnectingFails});
  const auto backend = OpenChecked(*FedaggBackendModule(), {0, 1});
  ASSERT_THAT(backend, IsOk());
  EXPECT_THAT((*backend)->Describe(), HasSubstr("joined by the host: NCCL failed"));
  EXPECT_EQ(SquaredDistance(**backend), kColumns);
}

TEST_F(Nccl, ALaterSumThatFailsOrNeverEndsIsAFaultAndThenTheHostAdds) {
  const std::pair<NcclFault, const char*> cases[] = {
      {NcclFault::kSumFails, "NCCL failed while adding the GPUs' sums"},
      {NcclFault::kSumHangs, "NCCL did not finish adding the GPUs' sums in 0.001 s"}};
  for (const auto& [fault, cause] : cases) {
    sim::Configure({});
    cuda::AllReduce all_reduce(devices, kShortTimeout);
    ExpectTheRightSum(all_reduce);
    EXPECT_EQ(all_reduce.description(), "joined by NCCL");
    sim::Configure({.nccl_fault = fault});
    EXPECT_THAT(all_reduce.SumTotals(1), FailsWith(cause));
    EXPECT_EQ(cuda::TakeDeviceError(), DeviceError::kFault);
    EXPECT_THAT(all_reduce.description(), HasSubstr("joined by the host"));
    ExpectTheRightSum(all_reduce);
  }
}

TEST_F(Nccl, CommunicatorsAreAbortedOnlyIfTheyDoNotClose) {
  const auto aborts_under = [&](NcclFault fault) {
    sim::Configure({.nccl_fault = fault});
    return sim::CountIncrease(&Counts::nccl_aborts, [&] {
      EXPECT_EQ(cuda::AllReduce(devices, kShortTimeout).description(), "joined by NCCL");
    });
  };
  EXPECT_EQ(aborts_under(NcclFault::kNone), 0);
  EXPECT_EQ(aborts_under(NcclFault::kClosingFails), 2);
  EXPECT_EQ(aborts_under(NcclFault::kClosingHangs), 2);
  EXPECT_EQ(cuda::TakeDeviceError(), DeviceError::kNone);
}

TEST_F(Nccl, AFailureOfAnyCallFromStartToCloseLeavesTheSumRight) {
  std::set<std::string_view> failed_calls;
  for (size_t calls = 0;; ++calls) {
    sim::FailAfter(calls);
    cuda::AllReduce all_reduce(devices);
    const std::string_view call = sim::TakeFailure();
    if (call.empty()) break;
    failed_calls.insert(call);
    EXPECT_THAT(all_reduce.description(), HasSubstr("joined by the host")) << call;
    ExpectTheRightSum(all_reduce);
  }
  for (size_t calls = 0;; ++calls) {
    std::optional<cuda::AllReduce> all_reduce(std::in_place, devices);
    sim::FailAfter(calls);
    const size_t aborts = sim::CountIncrease(&Counts::nccl_aborts, [&] { all_reduce.reset(); });
    const std::string_view call = sim::TakeFailure();
    if (call.empty()) break;
    failed_calls.insert(call);
    EXPECT_EQ(aborts, 2) << call;
  }
  EXPECT_THAT(failed_calls,
              testing::IsSupersetOf({"ncclGetUniqueId", "ncclCommInitRankConfig", "ncclGroupStart",
                                     "ncclGroupEnd", "ncclCommGetAsyncError", "ncclAllReduce",
                                     "ncclCommFinalize"}));
}

// Calls the simulator's NCCL directly.
class SimulatedNccl : public Nccl {
 protected:
  void TearDown() override {
    for (ncclComm* comm : comms) nccl.comm_abort(comm);
    Nccl::TearDown();
  }

  void Start(std::array<int, 2> ordinals = {0, 1}, int blocking = 0) {
    NcclApi::UniqueId id{};
    NcclApi::Config config{.blocking = blocking};
    nccl.get_unique_id(&id);
    nccl.group_start();
    for (int rank = 0; rank < 2; ++rank) {
      cudaSetDevice(ordinals.at(rank));
      nccl.comm_init_rank_config(&comms.at(rank), 2, id, rank, &config);
    }
    EXPECT_EQ(nccl.group_end(), NcclApi::kInProgress);
  }

  // Waits for a rank's background work, and returns its final state.
  int Await(size_t rank) {
    int state = NcclApi::kInProgress;
    while (state == NcclApi::kInProgress) nccl.comm_get_async_error(comms.at(rank), &state);
    return state;
  }

  void Reduce(size_t rank, size_t shard) {
    cuda::StreamSlot& slot = devices[shard].slots.front();
    void* const totals = slot.totals.device.data();
    nccl.all_reduce(totals, totals, 1, NcclApi::kFloat64, NcclApi::kSum, comms.at(rank),
                    slot.stream.get());
  }

  const NcclApi nccl = *cuda::LoadNccl();
  std::array<ncclComm*, 2> comms{};
};

TEST_F(SimulatedNccl, RefusesTwoRanksOnOneCard) {
  Start({0, 0});
  EXPECT_NE(Await(0), NcclApi::kSuccess);
}

TEST_F(SimulatedNccl, QueuesASumOnlyOnceEveryRankHasReportedSuccess) {
  UploadTotals();
  Start();
  Await(0);
  Await(1);
  const size_t before = sim::counts().all_reduces;
  nccl.group_start();
  Reduce(0, 0);
  Reduce(1, 1);
  EXPECT_EQ(nccl.group_end(), NcclApi::kInProgress);
  EXPECT_EQ(Await(0), NcclApi::kSuccess);
  EXPECT_EQ(sim::counts().all_reduces, before);
  EXPECT_EQ(Await(1), NcclApi::kSuccess);
  EXPECT_EQ(sim::counts().all_reduces, before + 1);
  EXPECT_THAT(cuda::WaitForAll(devices), IsOk());
}

TEST_F(SimulatedNccl, CatchesMisuse) {
  UploadTotals();
  EXPECT_THAT(cuda::WaitForAll(devices), IsOk());
  EXPECT_DEATH(Start({0, 1}, 1), "a blocking communicator");
  Start();
  EXPECT_DEATH((nccl.group_start(), Reduce(0, 0)), "in progress or has failed");
  Await(0);
  Await(1);
  EXPECT_DEATH(Reduce(0, 0), "outside an NCCL group");
  EXPECT_DEATH((nccl.group_start(), Reduce(0, 0), nccl.group_end()), "a rank is missing");
  EXPECT_DEATH((nccl.group_start(), Reduce(1, 0)), "not on its rank's device");
  EXPECT_DEATH(nccl.comm_destroy(comms[0]), "not finalized");
}

}  // namespace
}  // namespace fedagg
