#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"
#include "server/coordinator/records.h"

namespace fedagg {

// Settings by the names of their flags, each with its value as text.
using Settings = std::map<std::string, std::string>;

// How the run writes its models, so that the code that loaded the initial model can load them too.
struct ModelFileOptions {
  std::map<std::string, std::string> metadata;  // Goes into each model file, such as format=pt.
  std::string second_name;  // Another file name for model.safetensors, if the loader needs one.
};

// What a run with a Flower app needs to go on after a restart.
struct FlowerAppRecord {
  uint64_t series_id = 0;  // A random number. Sites keep the app's state under it.
  std::string plan;        // The JSON that a client gave.
};

// The JSON file of a checkpoint. The checkpoint's other files count only once this file exists.
struct Manifest {
  Settings settings;  // Those that must not change during a run.
  uint64_t seed = 0;
  uint64_t model_digest = 0;
  std::optional<uint64_t> state_digest;  // Nothing if the pipeline keeps no state between rounds.
  uint64_t records = 0;                  // How many lines of rounds.jsonl the checkpoint covers.
  CoordinatorState run_state;
  // The positions of the tensors that are buffers. Nothing if release 0.1.0 wrote the checkpoint.
  std::optional<std::vector<size_t>> buffers;
  ModelFileOptions model_file;
  uint64_t retired_bytes = 0;  // How many bytes of retired.jsonl the checkpoint covers.
  std::optional<FlowerAppRecord> flower_app;
  uint64_t releases = 0;  // The privacy ledger must have at least this many lines.
};

// Writes the current format version. It leaves out the retired clients, which are in retired.jsonl.
std::string ToJson(const Manifest& manifest);

// Reads the current format version and the earlier ones. Returns nothing for a later version, and
// an error if the text is damaged.
Result<std::optional<Manifest>> ParseManifest(std::string_view text);

}  // namespace fedagg
