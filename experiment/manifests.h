#pragma once

#include <string>
#include <vector>

#include "core/json/json.h"
#include "experiment/credentials.h"
#include "experiment/staging.h"

// The Kubernetes objects of a trial. They all meet the `restricted` Pod Security standard.
namespace fedagg::experiment {

inline constexpr uint16_t kPort = 8080;
inline constexpr const char* kAggregator = "agg";

// The names of a pod's containers. The stager and the keeper are helpers. They run fedagg's image,
// so the user's image needs no shell and no tar.
inline constexpr const char* kMainContainer = "main";

// An init container that receives the pod's files. It runs until kStagedMark exists.
inline constexpr const char* kStager = "stager";

// Keeps running after the server exits, so that the server's files can be copied.
inline constexpr const char* kKeeper = "keeper";

inline constexpr const char* kStageFolder = "/stage";

// The staged files go in this subfolder of kStageFolder, because we cannot set the permissions of
// kStageFolder itself.
inline constexpr const char* kStagedFiles = "files";

inline constexpr const char* kStagedMark = "/tmp/staged";
inline constexpr const char* kRunFolder = "/var/lib/fedagg/run";

// Who chooses the user that a pod runs as. OpenShift refuses a user id outside the project's range.
enum class UserChosenBy { kFedagg, kCluster };

// Builds the manifests of one trial.
struct TrialManifests {
  // Returns the name of the objects for `role`, which is kAggregator or a party's name.
  std::string NameOf(std::string_view role) const { return fmt::format("fedagg-{}-{}", id, role); }

  // A label selector for all the objects of this trial, and no other objects.
  std::string Selector() const;

  // A label selector for the objects of this trial's parties.
  std::string PartySelector() const;

  // Returns the party's index in `spec.contexts`. Each context gets a block of consecutive parties,
  // and the blocks are as equal as possible.
  size_t ContextOf(size_t party) const { return party * spec.contexts.size() / staging.parties; }

  json::Json Service(Exposure exposure) const;
  json::Json Route() const;

  // Each of these returns a Secret and a Pod.
  std::vector<json::Json> Aggregator(const Credentials& credentials, UserChosenBy user) const;
  std::vector<json::Json> Party(size_t index, const std::string& server,
                                const Credentials& credentials, UserChosenBy user) const;

  const Spec& spec;
  const Staging& staging;
  std::string id;
  uint64_t seed;
};

}  // namespace fedagg::experiment
