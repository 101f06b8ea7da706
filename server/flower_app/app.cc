#include "server/flower_app/app.h"

#include "core/crypto/hash.h"
#include "core/crypto/secret_random.h"
#include "core/io/file.h"
#include "core/text/text.h"
#include "proto/limits.h"
#include "server/flower_app/app_sources.h"

namespace fedagg {
namespace {

// Each task carries the configuration, under keys with a prefix and beside a few other settings.
constexpr size_t kMaxRunConfigEntries = kMaxMapEntries - 24;
constexpr size_t kMaxRunConfigKeyBytes = kMaxKeyBytes - 16;
constexpr size_t kMaxRunConfigBytes = size_t{256} << 10;

AppFiles AgentFiles() {
  return {
      {"fedagg_agent/__init__.py", ""},
      {
          "fedagg_agent/node.py",
#include "agent/node.inc"
      },
      {
          "fedagg_agent/plan.py",
#include "agent/plan.inc"
      },
      {
          "fedagg_agent/server_app.py",
#include "agent/server_app.inc"
      },
      {
          "fedagg_agent/site.py",
#include "agent/site.inc"
      },
      {
          "fedagg_agent/strategies.py",
#include "agent/strategies.inc"
      },
  };
}

Result<AppFiles> ReadFiles(const ServerConfig& config) {
  const std::filesystem::path& path = *config.flower.app;
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) {
    if (path.filename() == kProjectFile) return Fail("give the folder that holds this file");
    return ReadFab(FEDAGG_TRY(File::ReadAll(path, kMaxAppBytes)));
  }
  if (Exists(path / kSummaryFile) ||
      (config.out && std::filesystem::equivalent(path, *config.out, ignored))) {
    return Fail("it is also a run folder, and sites must not get a run's files");
  }
  AppFiles files = FEDAGG_TRY(ReadAppFolder(path));
  if (config.flower.host_script) files.erase(*config.flower.host_script);
  return files;
}

// A mistyped number or boolean arrives as a text, so a text may replace only a text.
Status Override(ScalarMap& config, const std::string& key, const Scalar& value) {
  const auto entry = config.find(key);
  if (config.empty()) return Fail("the app has no configuration");
  if (entry == config.end()) {
    std::vector<std::string_view> keys;
    for (const auto& [known, unused] : config) keys.emplace_back(known);
    return Fail("the app has no '{}'; the nearest is '{}'", key, ClosestMatch(key, keys));
  }
  if (std::holds_alternative<std::string>(value) &&
      !std::holds_alternative<std::string>(entry->second)) {
    return Fail("'{}' is {} in the app, so it cannot be the text '{}'", key,
                ToString(entry->second), ToString(value));
  }
  entry->second = value;
  return {};
}

Status CheckRunConfigSize(const ScalarMap& config) {
  size_t bytes = 0;
  for (const auto& [key, value] : config) {
    bytes += key.size() + ToString(value).size();
    if (key.size() > kMaxRunConfigKeyBytes) {
      return Fail("the key '{}' is over the limit of {} bytes", Truncate(key, 32),
                  kMaxRunConfigKeyBytes);
    }
  }
  if (config.size() <= kMaxRunConfigEntries && bytes <= kMaxRunConfigBytes) return {};
  return Fail("its configuration is over the limit of {} keys or 256 KiB", kMaxRunConfigEntries);
}

Result<Fab> Bundle(AppFiles files, std::string project_text) {
  files[kProjectFile] = std::move(project_text);
  Fab fab{FEDAGG_TRY(MakeFab(files))};
  fab.sha256 = crypto::Sha256(fab.bytes);
  return fab;
}

}  // namespace

uint64_t FlowerIdFrom(std::string_view sha256) {
  return ParseNumber<uint64_t>(sha256.substr(0, 15), 16).value_or(0) + 2;
}

Result<FlowerApp> FlowerApp::Read(const ServerConfig& config) {
  const std::string where = "--flower-app " + config.flower.app->string();
  AppFiles files = FEDAGG_TRY(ReadFiles(config).In(where));
  FlowerApp app{FEDAGG_TRY(FlowerProject::Parse(files[kProjectFile]).In(kProjectFile).In(where))};
  app.run_config = app.project.config;
  for (const auto& [key, value] : config.flower.run_config) {
    FEDAGG_TRY(Override(app.run_config, key, value).In("--run-config"));
  }
  FEDAGG_TRY(CheckRunConfigSize(app.run_config).In(where));
  app.file_count = files.size();
  app.code_checksum = CodeChecksum(files);
  app.source_checksums = FEDAGG_TRY(SourceChecksums(files).In(where));
  app.sign_of_defence = FindSignOfDefence(files, app.run_config);
  app.series_id = FlowerIdFrom(crypto::RandomToken());
  app.fab = FEDAGG_TRY(Bundle(files, app.project.ForSites(app.project.clientapp)).In(where));
  files.merge(AgentFiles());
  app.agent_fab =
      FEDAGG_TRY(Bundle(std::move(files), app.project.ForSites("fedagg_agent.node:app")).In(where));
  return app;
}

uint64_t FlowerApp::RunId(const Fab& of) const {
  std::string identity = fmt::format("{} {}", series_id, of.sha256);
  for (const auto& [key, value] : run_config) {
    const auto* number = std::get_if<double>(&value);
    identity += fmt::format("\n{} {} {}", key, value.index(),
                            number != nullptr ? fmt::to_string(*number) : ToString(value));
  }
  return FlowerIdFrom(crypto::Sha256(identity));
}

}  // namespace fedagg
