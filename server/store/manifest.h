#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/result.h"
#include "server/coordinator/records.h"

namespace fedagg {

// The flags that a run must keep from start to end, each with its value as text.
using Settings = std::map<std::string, std::string>;

// How the run's models are written, so that they load as the initial one did.
struct Publication {
  std::map<std::string, std::string> metadata;  // Of each model's file, such as format=pt.
  std::string second_name;  // Of the last model in the run folder, if a loader wants another.
};

// The file that makes a checkpoint: the others count only once it is there.
struct Manifest {
  Settings settings;
  uint64_t seed = 0;
  uint64_t model_digest = 0;
  std::optional<uint64_t> state_digest;  // Nothing if the method carries no state.
  uint64_t records = 0;                  // The lines of rounds.jsonl that it accounts for.
  CoordinatorState progress;
  std::optional<std::vector<size_t>> buffers;  // Positions. Version 0.1.0 did not record them.
  Publication publication;
  uint64_t retired_bytes = 0;  // How much of the retired clients' journal it accounts for.
};

// It leaves out the retired clients, which have a file of their own.
std::string ToJson(const Manifest& manifest);

// An error means that the text is damaged; nothing, that it is of a later format.
Result<std::optional<Manifest>> ParseManifest(std::string_view text);

}  // namespace fedagg
