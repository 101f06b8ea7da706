#include "server/config/resources.h"

#include <sys/resource.h>

#include <algorithm>

#include "core/log/log.h"
#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

// The files that the server keeps for checkpoints, HTTP connections, the broker and the store.
constexpr size_t kOwnFiles = 224;
// Even a full server must accept a connection, to refuse it or to replace a dead connection.
constexpr size_t kSpareConnections = 16;
// A SuperNode moves two objects at once, and sends its heartbeats meanwhile.
constexpr size_t kConnectionsPerSuperNode = 3;

size_t OpenFilesLimit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return files.rlim_cur;
}

}  // namespace

void FitToMemory(ServerConfig& config, const MemoryLimit& limit) {
  if (config.unlimited_memory || config.memory_budget) return;
  config.memory_budget = MemoryBudget::Following(limit);
  LogInfo("the memory budget is {}, from {}; updates beyond it wait or spill to the run folder",
          FormatSize(config.memory_budget->total), limit.Describe());
}

Result<size_t> FitToOpenFiles(ServerConfig& config) {
  RunPlan& plan = config.plan;
  const size_t limit = OpenFilesLimit();
  const size_t for_clients = limit - std::min(kOwnFiles, limit / 2);
  // Under a limit on the address space, each spilled update keeps its file open.
  size_t connections = IsAddressSpaceLimited() ? for_clients / 2 : for_clients;
  // With SuperNodes, each of the two ports gets a third, and so do the files of the nodes' uploads.
  if (config.flower.supernodes) connections /= 3;
  const size_t per_client = config.flower.supernodes ? kConnectionsPerSuperNode : 1;
  const size_t fit = (connections - std::min(connections / 2, kSpareConnections)) / per_client;
  const size_t max_connections = std::min(
      connections, per_client * plan.max_clients + std::max(plan.max_clients, kMaxHandshakes));
  LogInfo("up to {} fit, with a limit of {} open files",
          Pluralize(std::min(fit, plan.max_clients), "client"), limit);
  if (!config.broker.broker.empty()) return max_connections;  // MQTT clients need no file.
  if (plan.min_clients > fit) {
    return Fail(
        "--min-clients is {}, but only {} fit: raise the limit of {} open files (ulimit -n)",
        plan.min_clients, fit, limit);
  }
  plan.max_clients = std::min(plan.max_clients, fit);
  return max_connections;
}

}  // namespace fedagg
