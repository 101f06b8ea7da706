#include "server/transport/supernode/requests.h"

#include <mutex>

#include "proto/fleet/values.h"
#include "server/transport/app_settings.h"

namespace fedagg::supernode {
namespace {

constexpr uint64_t kServerNodeId = 1;
// The coordinator has its own deadlines, so a message must not expire before them.
constexpr double kMessageSeconds = 30 * 24 * 3600;

struct ModelArrays {
  std::once_flag made;
  std::vector<fleet::SharedObject> arrays;
};

ModelArrays& ArraysOf(const Task& task) {
  return *std::any_cast<const std::shared_ptr<ModelArrays>&>(task.encoding);
}

fleet::SharedObject ArrayRecordOf(const Task& task, bool by_position) {
  const ModelArrays& shared = ArraysOf(task);
  fleet::NamedObjects arrays;
  for (size_t i = 0; const TensorSpec& tensor : task.model.values->schema().tensors()) {
    arrays.emplace_back(by_position ? std::to_string(i) : tensor.name, shared.arrays[i]);
    ++i;
  }
  return fleet::MakeArrayRecord(arrays);
}

Result<fleet::NamedObjects> RecordsForApp(const Task& task) {
  const bool is_legacy = IsForLegacyApp(task);
  ScalarMap config = task.config;
  if (!is_legacy) {
    config["server-round"] = config.at(std::string(kRoundKey));
    config.erase(std::string(kRoundKey));
  }
  const fleet::Record record =
      FEDAGG_TRY(fleet::ToRecord(config, AppSetting(task, app_key::kLists)).In("the app's config"));
  const std::string prefix = task.kind == TaskKind::kFit ? "fitins." : "evaluateins.";
  return fleet::NamedObjects{
      {is_legacy ? prefix + "parameters" : AppSetting(task, app_key::kArraysKey),
       ArrayRecordOf(task, is_legacy)},
      {is_legacy ? prefix + "config" : AppSetting(task, app_key::kConfigKey),
       fleet::MakeConfigRecord(record)}};
}

Result<fleet::NamedObjects> RecordsForAgent(const Task& task) {
  ScalarMap config;
  for (const char* key :
       {app_key::kServerApp, app_key::kClientApp, app_key::kRounds, app_key::kNodeKeys}) {
    if (const auto setting = task.app.find(key); setting != task.app.end()) config.insert(*setting);
  }
  return fleet::NamedObjects{
      {"config", fleet::MakeConfigRecord(FEDAGG_TRY(fleet::ToRecord(config, "")))}};
}

// Flower has no message that only delivers a model, so a sync is an evaluation.
const char* MessageTypeOf(TaskKind kind) {
  switch (kind) {
    case TaskKind::kProperties:
      return "query.properties";
    case TaskKind::kPlan:
      return "query.plan";
    case TaskKind::kParameters:
      return "query.parameters";
    case TaskKind::kFit:
      return "train";
    case TaskKind::kEvaluate:
    case TaskKind::kSync:
    case TaskKind::kSecure:  // A run with secure aggregation admits no SuperNode.
      break;
  }
  return "evaluate";
}

}  // namespace

Encoding Encode(const GlobalModel& /*model*/) { return std::make_shared<ModelArrays>(); }

void HashModel(const Task& task) {
  if (!CarriesModel(task.kind)) return;
  ModelArrays& shared = ArraysOf(task);
  std::call_once(shared.made, [&] { shared.arrays = fleet::MakeArrays(task.model.values); });
}

Result<fleet::OutgoingMessage> ToMessage(const Task& task, const FlowerApp& app, uint64_t node_id) {
  const bool is_for_app = CarriesModel(task.kind);
  fleet::Metadata metadata;
  metadata.set_run_id(app.RunId(is_for_app ? app.fab : app.agent_fab));
  metadata.set_src_node_id(kServerNodeId);
  metadata.set_dst_node_id(node_id);
  if (is_for_app) metadata.set_group_id(ToString(task.config.at(std::string(kRoundKey))));
  metadata.set_ttl(kMessageSeconds);
  metadata.set_message_type(MessageTypeOf(task.kind));
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  metadata.set_created_at(now.count());
  return fleet::OutgoingMessage(
      metadata, FEDAGG_TRY(is_for_app ? RecordsForApp(task) : RecordsForAgent(task)));
}

// A node keeps one context for each series, so the agent has a series of its own.
std::optional<fleet::Run> FindRun(const FlowerApp& app, uint64_t run_id) {
  for (const Fab* fab : {&app.fab, &app.agent_fab}) {
    if (app.RunId(*fab) != run_id) continue;
    fleet::Run run;
    run.set_run_id(run_id);
    run.set_fab_id(app.project.id);
    run.set_fab_version(app.project.version);
    run.set_fab_hash(fab->sha256);
    run.set_series_id(fab == &app.fab ? app.series_id : run_id);
    fleet::SetOverrides(app.run_config, run);
    return run;
  }
  return std::nullopt;
}

std::string AppSetting(const Task& task, const char* key) {
  const auto entry = task.app.find(key);
  return entry != task.app.end() ? ToString(entry->second) : "";
}

bool IsForLegacyApp(const Task& task) { return AppSetting(task, app_key::kLegacy) == "true"; }

}  // namespace fedagg::supernode
