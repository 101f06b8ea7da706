#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/aggregate/apply_rule.h"
#include "core/aggregate/model_ranges.h"

namespace fedagg {

// A RuleScores with the names of the clients in place of their positions.
struct ClientScores {
  std::vector<std::string> kept;
  std::map<std::string, double> scores;
};

// Takes the updates of a round as they arrive, and produces their aggregate. It applies the
// transforms and the rule of a pipeline. It keeps no state between rounds, and stays on the back
// end that it was made for.
class Accumulator {
 public:
  virtual ~Accumulator() = default;

  // Each client adds at most one update in a round. `global` is the model that the clients were
  // sent, and is the same for the whole round. After an error, call Reset.
  virtual Status Add(const std::string& client, double weight, SealedModel update,
                     const SealedModel& global, const RoundContext& round) = 0;

  // Writes the aggregate to the outputs of the blocks. There is one block for each range of the
  // model, with a reference but without rows. Call Reset afterwards.
  virtual Result<ClientScores> Write(std::span<const Block> blocks, const RoundContext& round) = 0;

  // Forgets the updates of the round.
  virtual void Reset() = 0;
};

// For each of the following factories, `pipeline`, `backend` and `ranges` must outlive the result.

// Holds every update until Write, so it works for any pipeline. Each update is also copied to the
// back end's devices as it arrives, while they have free memory.
std::unique_ptr<Accumulator> MakeBufferingAccumulator(const Pipeline& pipeline, Backend& backend,
                                                      std::span<const ModelRange> ranges);

// For the weighted mean without transforms. Adds each update to a sum and releases it. If
// `may_hold_one` is set, an update may wait for the next one, because the CPU adds two updates
// almost as fast as one. Reports no scores.
Result<std::unique_ptr<Accumulator>> MakeMeanAccumulator(const Pipeline& pipeline, Backend& backend,
                                                         std::span<const ModelRange> ranges,
                                                         bool may_hold_one);

// For the weighted mean after transforms that work on one update at a time. Transforms each update,
// adds it to a sum, and releases it at once. Of each update it keeps only the buffers and integers,
// for their median, and a sketch, from which the update's score is estimated.
Result<std::unique_ptr<Accumulator>> MakeTransformedMeanAccumulator(
    const Pipeline& pipeline, Backend& backend, std::span<const ModelRange> ranges);

// For the mean with differential privacy. Clips each update, adds it to a sum, and releases it. It
// also writes a model if the round has no update.
Result<std::unique_ptr<Accumulator>> MakePrivateMeanAccumulator(Backend& backend,
                                                                std::span<const ModelRange> ranges);

// The bytes of each update that MakeTransformedMeanAccumulator's result keeps until the round ends.
size_t BytesKeptByTransformedMean(std::span<const ModelRange> ranges);

}  // namespace fedagg
