#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/clock.h"
#include "core/base/result.h"

// The input file of `fedagg experiment run`. docs/experiments.md describes it.
namespace fedagg::experiment {

// What a pod requests from its node.
struct Resources {
  std::string cpu = "2";
  std::string memory = "4Gi";
  std::string disk;  // The node's ephemeral storage to request. Empty for the default.
  uint64_t gpus = 0;
  std::map<std::string, std::string> nodes;  // The labels that the pod's node must have.
};

// How parties in other clusters reach the aggregator.
enum class Exposure { kNone, kRoute, kNodePort, kLoadBalancer };

// One entry of `cluster_list`.
struct KubeContext {
  std::string context;
  std::string name_space;  // Empty for the context's own namespace.
};

// One experiment, merged with the defaults and the section `cluster`.
struct Spec {
  std::filesystem::path kubeconfig;  // If empty, kubectl chooses, using $KUBECONFIG.
  std::string kubectl;               // If empty, kubectl is used, or else oc.
  std::string pull_policy;
  std::vector<std::string> pull_secrets;
  Resources aggregator;
  Resources party;
  std::string party_image;
  std::vector<std::string> party_command;

  std::string name = "fedagg";
  std::string image = "fedagg:latest";
  std::filesystem::path staging;
  uint64_t trials = 1;
  std::optional<size_t> parties;

  // The last step is always "stop".
  std::vector<std::string> steps = {"start", "train", "eval", "stop"};

  std::vector<KubeContext> contexts;
  std::string claim;
  bool shared_data = false;
  std::optional<Exposure> exposure;
  std::string host;
  Duration start_timeout = std::chrono::minutes(10);
  Duration command_timeout = std::chrono::hours(24);

  bool has_own_client() const { return !party_image.empty() || !party_command.empty(); }
};

// All the experiments of one file.
struct Series {
  std::vector<Spec> experiments;
  bool parallel = false;
};

inline constexpr size_t kMaxParties = 1000;

// Parses the contents of the file at `path`. An error includes the line number. Paths in the file
// are relative to the file's folder.
Result<Series> ParseSeries(std::string_view bytes, const std::filesystem::path& path);

}  // namespace fedagg::experiment
