#include "experiment/staging.h"

#include <algorithm>

#include "core/io/file.h"
#include "server/config/initial_model.h"
#include "server/config/validate.h"

namespace fedagg::experiment {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStagedDataFolder = "data";
constexpr const char* kAggregatorFolder = "aggregator";

Status CheckRun(const ServerConfig& config) {
  const RunPlan& plan = config.plan;
  const Pipeline pipeline = FEDAGG_TRY(Pipeline::Make(config.pipeline));
  const size_t wanted = std::max(
      {pipeline.MinUpdates(), plan.quorum.value_or(0), plan.clients_per_round.value_or(0)});
  if (plan.min_clients > kMaxParties) return Fail("the limit is {} parties", kMaxParties);
  if (wanted > plan.min_clients) {
    return Fail("a round wants {} clients, but num_parties is {}", wanted, plan.min_clients);
  }
  return CheckPlan(config, pipeline);
}

Result<std::string> StagedModel(const fs::path& folder, const fs::path& given) {
  const fs::path path = given.lexically_normal();
  if (path.is_absolute() || *path.begin() == "..") {
    return Fail("initial-model must be inside {}, and relative to it", folder.string());
  }
  if (path.extension() == ".json")
    return Fail("initial-model: give the folder of the index, so that its shards are copied too");
  FEDAGG_TRY(InitialModel::Read(folder / path).In("initial-model"));
  return path.string();
}

Result<std::vector<fs::path>> FindData(const Spec& spec, size_t parties) {
  const fs::path data = spec.staging / kStagedDataFolder;
  std::vector<fs::path> folders;
  if (!spec.claim.empty() || (spec.has_own_client() && !Exists(data))) return folders;
  for (size_t index = 0; index < parties; ++index) {
    const fs::path& folder =
        folders.emplace_back(spec.shared_data ? data : data / PartyName(index));
    if (std::error_code ignored; fs::is_directory(folder, ignored)) continue;
    return Fail(
        "there is no folder {}: each party has its own, from party-0 on, unless data.shared "
        "or data.pvc_name is set",
        folder.string());
  }
  return folders;
}

}  // namespace

Result<Staging> Staging::Read(const Spec& spec, ServerConfig config) {
  if (!config.broker.broker.empty())
    return Fail("{}: parties join over gRPC, not through --mqtt", kRunFile);
  config.plan.min_clients = spec.parties.value_or(config.plan.min_clients);
  FEDAGG_TRY(CheckRun(config).In((spec.staging / kRunFile).string()));
  Staging staging{.parties = config.plan.min_clients,
                  .first_seed = config.seed.value_or(1),
                  .aggregator_files = {kRunFile}};
  if (config.initial_model) {
    staging.aggregator_files.push_back(
        FEDAGG_TRY(StagedModel(spec.staging, *config.initial_model)));
  }
  if (Exists(spec.staging / kAggregatorFolder))
    staging.aggregator_files.emplace_back(kAggregatorFolder);
  staging.party_data = FEDAGG_TRY(FindData(spec, staging.parties));
  return staging;
}

}  // namespace fedagg::experiment
