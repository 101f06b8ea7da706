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

// The file that makes a checkpoint: the others count only once it is there.
struct Manifest {
  Settings settings;
  uint64_t seed = 0;
  uint64_t model_digest = 0;
  std::optional<uint64_t> state_digest;  // Nothing if the method carries no state.
  uint64_t records = 0;                  // The lines of rounds.jsonl that it accounts for.
  Progress progress;
};

std::string ToJson(const Manifest& manifest);

// An error means that the text is damaged; nothing, that it is of a later format.
Result<std::optional<Manifest>> ParseManifest(std::string_view text);

}  // namespace fedagg
