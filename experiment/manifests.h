#pragma once

#include <string>
#include <vector>

#include "experiment/credentials.h"
#include "experiment/staging.h"
#include "server/store/json_values.h"

// The Kubernetes objects of a trial. All pass the `restricted` Pod Security standard.
namespace fedagg::experiment {

inline constexpr uint16_t kPort = 8080;
inline constexpr const char* kAggregator = "agg";

// A pod's containers. The helpers run our image, so the user's needs no shell and no tar.
inline constexpr const char* kMainContainer = "main";
inline constexpr const char* kStager = "stager";  // Holds the pod back until kStagedMark exists.
inline constexpr const char* kKeeper = "keeper";  // Outlives the server, to hand over its files.

inline constexpr const char* kStageFolder = "/stage";
inline constexpr const char* kStagedFiles = "files";  // In that. Its own mode is not ours to set.
inline constexpr const char* kStagedMark = "/tmp/staged";
inline constexpr const char* kRunFolder = "/var/lib/fedagg/run";

// Who picks the user that a pod runs as. OpenShift refuses one from outside the project's range.
enum class UserChosenBy { kFedagg, kCluster };

struct TrialManifests {
  // Of the object that plays `role`: kAggregator, or a party's name.
  std::string NameOf(std::string_view role) const { return fmt::format("fedagg-{}-{}", id, role); }

  // Matches every object of this trial, and no other.
  std::string Selector() const;

  // Matches the objects of this trial's parties.
  std::string PartySelector() const;

  // An index into the spec's places. Each gets a block of parties, as even as can be.
  size_t ContextOf(size_t party) const { return party * spec.contexts.size() / staging.parties; }

  json::Json Service(Exposure exposure) const;
  json::Json Route() const;

  // A Secret and a Pod.
  std::vector<json::Json> Aggregator(const Credentials& credentials, UserChosenBy user) const;
  std::vector<json::Json> Party(size_t index, const std::string& server,
                                const Credentials& credentials, UserChosenBy user) const;

  const Spec& spec;
  const Staging& staging;
  std::string id;
  uint64_t seed;
};

}  // namespace fedagg::experiment
