// Replaces cuda/nccl_api.cc, and simulates NCCL with nonblocking communicators.
//
// The real NCCL does a group's work in the background. Here that work advances only when the host
// asks for a communicator's state. Each rank answers "in progress" once, and the work is done when
// the last rank has been asked a second time. So a caller that does not wait for every rank finds
// that nothing was done.

#include "cuda/nccl_api.h"

#include <algorithm>
#include <cstddef>
#include <set>
#include <utility>

#include "tests/cuda_sim/machine.h"

using fedagg::cuda::NcclApi;

namespace fedagg::sim {
namespace {

constexpr int kUnhandledCudaError = 1;
constexpr int kSystemError = 2;
constexpr int kInvalidArgument = 4;
constexpr int kInvalidUsage = 5;

}  // namespace
}  // namespace fedagg::sim

#if __has_include(<nccl.h>)
#include <nccl.h>

static_assert(ncclSuccess == NcclApi::kSuccess && ncclInProgress == NcclApi::kInProgress);
static_assert(ncclFloat64 == NcclApi::kFloat64 && ncclSum == NcclApi::kSum);
static_assert(ncclUnhandledCudaError == fedagg::sim::kUnhandledCudaError &&
              ncclSystemError == fedagg::sim::kSystemError &&
              ncclInvalidArgument == fedagg::sim::kInvalidArgument &&
              ncclInvalidUsage == fedagg::sim::kInvalidUsage);
static_assert(sizeof(ncclResult_t) == sizeof(int) && sizeof(ncclDataType_t) == sizeof(int) &&
              sizeof(ncclRedOp_t) == sizeof(int));
static_assert(sizeof(ncclUniqueId) == sizeof(NcclApi::UniqueId) &&
              alignof(ncclUniqueId) == alignof(NcclApi::UniqueId));

constexpr ncclConfig_t kTheirConfig = NCCL_CONFIG_INITIALIZER;
static_assert(NcclApi::Config().magic == kTheirConfig.magic &&
              NcclApi::Config().version == NCCL_VERSION(2, 14, 0));
#define SAME_FIELD(name)                                                           \
  static_assert(offsetof(ncclConfig_t, name) == offsetof(NcclApi::Config, name) && \
                std::is_same_v<decltype(ncclConfig_t::name), decltype(NcclApi::Config::name)>)
SAME_FIELD(size);
SAME_FIELD(magic);
SAME_FIELD(version);
SAME_FIELD(blocking);

// These overloads map each type in nccl.h to the type that NcclApi uses in its place.
template <typename T>
auto Ours(T) -> std::conditional_t<std::is_enum_v<T>, int, T>;
int* Ours(ncclResult_t*);
NcclApi::UniqueId Ours(ncclUniqueId);
NcclApi::UniqueId* Ours(ncclUniqueId*);
NcclApi::Config* Ours(ncclConfig_t*);
template <typename R, typename... Parameters>
auto WithOurTypes(R (*)(Parameters...)) -> decltype(Ours(R())) (*)(decltype(Ours(Parameters()))...);
#define SAME_SIGNATURE(theirs, ours) \
  static_assert(std::is_same_v<decltype(WithOurTypes(theirs)), decltype(NcclApi::ours)>)
SAME_SIGNATURE(ncclGetUniqueId, get_unique_id);
SAME_SIGNATURE(ncclCommInitRankConfig, comm_init_rank_config);
SAME_SIGNATURE(ncclCommGetAsyncError, comm_get_async_error);
SAME_SIGNATURE(ncclCommFinalize, comm_finalize);
SAME_SIGNATURE(ncclCommDestroy, comm_destroy);
SAME_SIGNATURE(ncclCommAbort, comm_abort);
SAME_SIGNATURE(ncclGroupStart, group_start);
SAME_SIGNATURE(ncclGroupEnd, group_end);
SAME_SIGNATURE(ncclAllReduce, all_reduce);
SAME_SIGNATURE(ncclGetErrorString, get_error_string);
#endif

namespace {

// The background work of one group. All ranks of the group share it.
struct NcclJob {
  int outcome;  // The ranks' state after the job. It is "in progress" if the job hangs.
  size_t ranks_left;
  std::function<void()> finish;  // Runs when every rank has reported success.
};

}  // namespace

struct ncclComm {  // NOLINT(readability-identifier-naming)
  int device;
  int rank;
  size_t ranks;
  NcclApi::UniqueId id;
  int state = NcclApi::kInProgress;
  std::shared_ptr<NcclJob> job;
  bool asked = false;  // Whether the host has asked for the state since the job began.
  bool connected = false;
  bool finalized = false;
};

namespace fedagg::sim {
namespace {

enum class Kind { kStart, kSum, kFinalize };

struct Call {
  Kind kind;
  ncclComm* comm;
  const double* from;
  double* to;
  size_t count;
  cudaStream_t stream;
};

struct Group {
  std::vector<Call> calls;
  int error = NcclApi::kSuccess;
};
std::optional<Group> group;

int Inject(const char* call) {
  return Machine::Get().Inject(call, kUnhandledCudaError, kUnhandledCudaError);
}

// A call that fails inside a group also fails the whole group.
int InjectInGroup(const char* call) {
  if (!group) Misuse("a call for one rank outside an NCCL group");
  const int error = Inject(call);
  if (error != 0) group->error = error;
  return error;
}

void CheckUsable(const ncclComm& comm) {
  if (comm.state != NcclApi::kSuccess) Misuse("a communicator that is in progress or has failed");
  if (comm.finalized) Misuse("a communicator that has been finalized");
}

int GetUniqueId(NcclApi::UniqueId* id) {
  if (const int error = Inject("ncclGetUniqueId")) return error;
  static unsigned ids = 0;
  *id = {};
  fmt::format_to(id->bytes.data(), "{}", ++ids);
  return 0;
}

int CommInitRankConfig(ncclComm** comm, int ranks, NcclApi::UniqueId id, int rank,
                       NcclApi::Config* config) {
  *comm = nullptr;
  if (const int error = InjectInGroup("ncclCommInitRankConfig")) return error;
  if (config->blocking != 0) Misuse("a blocking communicator, which cannot be aborted safely");
  if (id.bytes.front() == 0) Misuse("an id that ncclGetUniqueId did not make");
  if (rank < 0 || rank >= ranks) return group->error = kInvalidArgument;
  *comm = new ncclComm{Machine::current(), rank, static_cast<size_t>(ranks), id};
  ++Machine::Get().handles;
  group->calls.push_back({Kind::kStart, *comm});
  return NcclApi::kInProgress;
}

int CommGetAsyncError(ncclComm* comm, int* state) {
  if (const int error = Inject("ncclCommGetAsyncError")) return error;
  if (comm->job != nullptr && std::exchange(comm->asked, true) &&
      comm->job->outcome != NcclApi::kInProgress) {
    const auto job = std::exchange(comm->job, nullptr);
    comm->state = job->outcome;
    if (--job->ranks_left == 0 && job->outcome == NcclApi::kSuccess && job->finish) job->finish();
  }
  *state = comm->state;
  return 0;
}

int CommFinalize(ncclComm* comm) {
  if (const int error = InjectInGroup("ncclCommFinalize")) return error;
  CheckUsable(*comm);
  comm->finalized = true;
  group->calls.push_back({Kind::kFinalize, comm});
  return NcclApi::kInProgress;
}

int Release(ncclComm* comm) {
  delete comm;
  --Machine::Get().handles;
  return 0;
}

int CommDestroy(ncclComm* comm) {
  if (!comm->finalized || comm->state != NcclApi::kSuccess) {
    Misuse("destroying a communicator that is not finalized, which may wait for ever");
  }
  return Release(comm);
}

int CommAbort(ncclComm* comm) {
  if (comm->job != nullptr) comm->job->finish = nullptr;
  Machine::Get().stalled = false;
  ++Machine::Get().counts.nccl_aborts;
  return Release(comm);
}

int GroupStart() {
  if (const int error = Inject("ncclGroupStart")) return error;
  if (group) Misuse("an NCCL group was never ended");
  group.emplace();
  return 0;
}

int AllReduce(const void* from, void* to, size_t count, int type, int operation, ncclComm* comm,
              cudaStream_t stream) {
  if (const int error = InjectInGroup("ncclAllReduce")) return error;
  CheckUsable(*comm);
  if (type != NcclApi::kFloat64 || operation != NcclApi::kSum) {
    Misuse("a reduction that is not modelled");
  }
  for (const void* buffer : {from, static_cast<const void*>(to)}) {
    if (stream->device != comm->device ||
        Machine::Get().OwnerOf(buffer, count * sizeof(double)) != comm->device) {
      Misuse("a collective's stream or buffer is not on its rank's device");
    }
  }
  group->calls.push_back({Kind::kSum, comm, static_cast<const double*>(from),
                          static_cast<double*>(to), count, stream});
  return 0;
}

// This must not use the communicators, because an abort frees them while the work is still queued.
void Reduce(const std::vector<Call>& calls, bool wrongly) {
  std::vector<double> sums(calls.front().count);
  for (const Call& call : std::span(calls).first(wrongly ? 1 : calls.size())) {
    Machine::Get().Open(call.stream->device);
    std::transform(sums.begin(), sums.end(), call.from, sums.begin(), std::plus());
  }
  for (const Call& call : calls) {
    Machine::Get().Open(call.stream->device);
    std::ranges::copy(sums, call.to);
  }
}

// The collective runs when every rank's stream has reached it, and blocks all those streams until
// then.
void QueueSum(const std::vector<Call>& calls) {
  Machine& machine = Machine::Get();
  const NcclFault fault = machine.setup.nccl_fault;
  std::vector<StreamPosition> arrivals;
  for (const Call& call : calls) {
    call.comm->connected = true;
    arrivals.push_back(machine.EndOf(call.stream));
  }
  const auto reduce = [calls, fault] { Reduce(calls, fault == NcclFault::kSumIsWrong); };
  const StreamPosition done = machine.Queue(calls.front().stream, {reduce, arrivals});
  for (const Call& call : calls) machine.Queue(call.stream, {nullptr, {done}});
  ++machine.counts.all_reduces;
  machine.stalled = fault == NcclFault::kSumHangs || fault == NcclFault::kSumFails;
  if (fault == NcclFault::kSumFails) calls.back().comm->state = kSystemError;
}

int OutcomeUnder(NcclFault fails, NcclFault hangs) {
  const NcclFault fault = Machine::Get().setup.nccl_fault;
  if (fault == fails) return kSystemError;
  return fault == hangs ? NcclApi::kInProgress : NcclApi::kSuccess;
}

NcclJob JobFor(const std::vector<Call>& calls) {
  const Call& first = calls.front();
  std::set<int> ranks;
  std::set<int> devices;
  for (const Call& call : calls) {
    if (call.kind != first.kind || call.comm->id.bytes != first.comm->id.bytes) {
      Misuse("an NCCL group of mixed calls, which is not modelled");
    }
    if (call.count != first.count) Misuse("ranks disagree on the size of a collective");
    ranks.insert(call.comm->rank);
    devices.insert(call.comm->device);
  }
  const size_t count = calls.size();
  const bool complete = ranks.size() == first.comm->ranks;
  if (first.kind == Kind::kStart) {
    if (!complete) return {NcclApi::kInProgress, count};
    if (devices.size() != count) return {kInvalidUsage, count};
    return {OutcomeUnder(NcclFault::kStartFails, NcclFault::kStartHangs), count};
  }
  if (!complete) Misuse("a rank is missing from a collective");
  if (first.kind == Kind::kFinalize) {
    return {OutcomeUnder(NcclFault::kClosingFails, NcclFault::kClosingHangs), count};
  }
  const int outcome = first.comm->connected
                          ? NcclApi::kSuccess
                          : OutcomeUnder(NcclFault::kConnectingFails, NcclFault::kConnectingHangs);
  return {outcome, count, [calls] { QueueSum(calls); }};
}

int GroupEnd() {
  auto [calls, error] = *std::exchange(group, std::nullopt);
  if (error == 0) error = Inject("ncclGroupEnd");
  if (error != 0 || calls.empty()) {
    for (const Call& call : calls) call.comm->state = error;
    return error;
  }
  const auto job = std::make_shared<NcclJob>(JobFor(calls));
  for (const Call& call : calls) {
    call.comm->state = NcclApi::kInProgress;
    call.comm->job = job;
    call.comm->asked = false;
  }
  return NcclApi::kInProgress;
}

}  // namespace
}  // namespace fedagg::sim

fedagg::Result<NcclApi> fedagg::cuda::LoadNccl() {
  ++sim::Machine::Get().counts.nccl_loads;
  if (!sim::Machine::Get().setup.has_nccl) return Fail("libnccl.so.2 is absent");
  return NcclApi{.get_unique_id = sim::GetUniqueId,
                 .comm_init_rank_config = sim::CommInitRankConfig,
                 .comm_get_async_error = sim::CommGetAsyncError,
                 .comm_finalize = sim::CommFinalize,
                 .comm_destroy = sim::CommDestroy,
                 .comm_abort = sim::CommAbort,
                 .group_start = sim::GroupStart,
                 .group_end = sim::GroupEnd,
                 .all_reduce = sim::AllReduce,
                 .get_error_string = [](int) { return "simulated fault"; }};
}
