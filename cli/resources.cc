#include "cli/resources.h"

#include <sys/resource.h>

#include <algorithm>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/units.h"

namespace fedagg::cli {
namespace {

// What a stranger may send, and as much again for gRPC's and TLS's state.
constexpr size_t kHandshakeBytes = 2 * kMaxStrangerBytes;
constexpr size_t kMinHandshakes = 256;
constexpr size_t kMaxHandshakes = 2048;  // The door reads each one's counters 50 times a second.

// For checkpoints, the HTTP servers' connections, the broker and the store.
constexpr size_t kOwnFiles = 224;
// Even a full server must accept a connection: to turn it away, or to replace one that is dead.
constexpr size_t kSpareConnections = 16;

size_t RaiseOpenFilesLimit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  const rlimit raised{files.rlim_max, files.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : files.rlim_cur;
}

}  // namespace

void FitToMemory(ServerOptions& options, const MemoryLimit& limit,
                 std::optional<size_t> model_bytes) {
  ListenOptions& listen = options.listen;
  std::optional<MemoryBudget>& budget = listen.limits.budget;
  listen.max_handshakes = kMaxHandshakes;
  if (options.unlimited_memory) return;
  if (!budget) {
    budget = MemoryBudget::Following(limit);
    LogInfo("the memory budget is {}, from {}; updates beyond it wait or spill to the run folder",
            FormatSize(budget->total), budget->limit->Describe());
  }
  listen.max_handshakes =
      std::clamp(budget->total / 4 / kHandshakeBytes, kMinHandshakes, kMaxHandshakes);

  // A stream's window holds no more than one update, and windows get a quarter of the budget.
  const size_t per_client =
      std::min(MemoryBudget::kPerWideWindow, model_bytes ? 4 * *model_bytes : SIZE_MAX);
  const size_t needed =
      options.plan.clients_per_round.value_or(options.plan.min_clients) * per_client;
  listen.wide_windows = budget->total >= needed;
  if (listen.wide_windows) return;
  LogWarning(
      "uploads over long links will be slow: for this many clients, full speed takes a "
      "--memory-budget of {}",
      FormatSize(needed));
}

Status FitToOpenFiles(ServerOptions& options) {
  RunPlan& plan = options.plan;
  const size_t limit = RaiseOpenFilesLimit();
  const size_t for_clients = limit - std::min(kOwnFiles, limit / 2);
  // Under a limit on the address space, each spilled update keeps its file open.
  const size_t connections = IsAddressSpaceLimited() ? for_clients / 2 : for_clients;
  const size_t fit = connections - std::min(connections / 2, kSpareConnections);
  options.listen.max_connections =
      std::min(connections, plan.max_clients + std::max(plan.max_clients, kMaxHandshakes));
  LogInfo("up to {} fit, with a limit of {} open files",
          Counted(std::min(fit, plan.max_clients), "client"), limit);
  if (!options.broker.broker.empty()) return {};  // A broker's clients take no descriptor.
  if (plan.min_clients > fit) {
    return Fail(
        "--min-clients is {}, but only {} fit: raise the limit of {} open files (ulimit -n)",
        plan.min_clients, fit, limit);
  }
  plan.max_clients = std::min(plan.max_clients, fit);
  return {};
}

}  // namespace fedagg::cli
