// Stands in for cuda/nccl_api.cc, and so for NCCL.

#include "cuda/nccl_api.h"

#include <algorithm>
#include <set>
#include <utility>

#include "tests/cuda_sim/machine.h"

#if __has_include(<nccl.h>)
#include <nccl.h>

// Our declarations have int for each of the header's enums.
using fedagg::cuda::NcclApi;
static_assert(ncclSuccess == 0 && ncclFloat64 == NcclApi::kFloat64 && ncclSum == NcclApi::kSum);
static_assert(sizeof(ncclResult_t) == sizeof(int) && sizeof(ncclDataType_t) == sizeof(int) &&
              sizeof(ncclRedOp_t) == sizeof(int));
template <typename T>
using EnumAsInt = std::conditional_t<std::is_enum_v<T>, int, T>;
template <typename R, typename... Parameters>
auto WithInts(R (*)(Parameters...)) -> EnumAsInt<R> (*)(EnumAsInt<Parameters>...);
#define SAME_SIGNATURE(theirs, ours) \
  static_assert(std::is_same_v<decltype(WithInts(theirs)), decltype(NcclApi::ours)>)
SAME_SIGNATURE(ncclCommInitAll, comm_init_all);
SAME_SIGNATURE(ncclCommDestroy, comm_destroy);
SAME_SIGNATURE(ncclCommAbort, comm_abort);
SAME_SIGNATURE(ncclGroupStart, group_start);
SAME_SIGNATURE(ncclGroupEnd, group_end);
SAME_SIGNATURE(ncclAllReduce, all_reduce);
SAME_SIGNATURE(ncclGetErrorString, get_error_string);
#endif

struct ncclComm {  // NOLINT(readability-identifier-naming)
  int device;
  size_t ranks;
};

namespace fedagg::sim {
namespace {

constexpr int kUnhandledCudaError = 1;
constexpr int kInvalidUsage = 5;

struct Call {
  const double* from;
  double* to;
  size_t count;
  ncclComm comm;  // A copy, since an abort frees the original while the work is still queued.
  cudaStream_t stream;
};

struct Group {
  std::vector<Call> calls;
  bool failed = false;
};
std::optional<Group> group;

int Inject(const char* call) {
  return Machine::Get().Inject(call, kUnhandledCudaError, kUnhandledCudaError);
}

int CommInitAll(ncclComm** comms, int count, const int* devices) {
  if (const int error = Inject("ncclCommInitAll")) return error;
  const auto ranks = static_cast<size_t>(count);
  if (std::set(devices, devices + count).size() != ranks) return kInvalidUsage;
  for (size_t rank = 0; rank < ranks; ++rank) comms[rank] = new ncclComm{devices[rank], ranks};
  Machine::Get().handles += ranks;
  return 0;
}

int CommDestroy(ncclComm* comm) {
  delete comm;
  --Machine::Get().handles;
  return 0;
}

int CommAbort(ncclComm* comm) {
  Machine::Get().stalled = false;
  return CommDestroy(comm);
}

int GroupStart() {
  if (const int error = Inject("ncclGroupStart")) return error;
  if (group) Misuse("an NCCL group was never ended");
  group.emplace();
  return 0;
}

int AllReduce(const void* from, void* to, size_t count, int type, int operation, ncclComm* comm,
              cudaStream_t stream) {
  if (!group) Misuse("a collective outside an NCCL group, which would wait for ever");
  if (type != cuda::NcclApi::kFloat64 || operation != cuda::NcclApi::kSum) {
    Misuse("a reduction that is not modelled");
  }
  for (const void* buffer : {from, static_cast<const void*>(to)}) {
    if (stream->device != comm->device ||
        Machine::Get().OwnerOf(buffer, count * sizeof(double)) != comm->device) {
      Misuse("a collective's stream or buffer is not on its rank's device");
    }
  }
  if (const int error = Inject("ncclAllReduce")) {
    group->failed = true;
    return error;
  }
  group->calls.push_back(
      {static_cast<const double*>(from), static_cast<double*>(to), count, *comm, stream});
  return 0;
}

void Reduce(const std::vector<Call>& calls) {
  std::vector<double> sums(calls.front().count);
  for (const Call& call : calls) {
    Machine::Get().Open(call.comm.device);
    std::transform(sums.begin(), sums.end(), call.from, sums.begin(), std::plus());
  }
  for (const Call& call : calls) {
    Machine::Get().Open(call.comm.device);
    std::ranges::copy(sums, call.to);
  }
}

// The collective runs once every rank's stream has reached it, and holds them all until then.
int GroupEnd() {
  const auto [calls, failed] = *std::exchange(group, std::nullopt);
  if (failed) return kUnhandledCudaError;
  if (const int error = Inject("ncclGroupEnd")) return error;
  Machine& machine = Machine::Get();
  std::set<int> devices;
  std::vector<Mark> arrivals;
  for (const Call& call : calls) {
    if (call.count != calls.front().count) Misuse("ranks disagree on the size of a collective");
    devices.insert(call.comm.device);
    arrivals.push_back(machine.EndOf(call.stream));
  }
  if (calls.empty()) return 0;
  if (devices.size() != calls.front().comm.ranks) Misuse("a rank is missing from a collective");
  const Mark done = machine.Queue(calls.front().stream, {[all = calls] { Reduce(all); }, arrivals});
  for (const Call& call : calls) machine.Queue(call.stream, {nullptr, {done}});
  ++machine.counts.all_reduces;
  machine.stalled = machine.setup.nccl_stalls;
  return 0;
}

}  // namespace
}  // namespace fedagg::sim

fedagg::Result<fedagg::cuda::NcclApi> fedagg::cuda::LoadNccl() {
  ++sim::Machine::Get().counts.nccl_loads;
  if (!sim::Machine::Get().setup.has_nccl) return Fail("libnccl.so.2 is absent");
  return NcclApi{sim::CommInitAll,
                 sim::CommDestroy,
                 sim::CommAbort,
                 sim::GroupStart,
                 sim::GroupEnd,
                 sim::AllReduce,
                 [](int) { return "simulated fault"; }};
}
