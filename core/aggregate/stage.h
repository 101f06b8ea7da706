#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/aggregate/options.h"
#include "core/backend/backend.h"

// What the stages of a pipeline have in common. The stages are the transforms, the rule and the
// optimiser.
namespace fedagg {

// The limit for a stage that compares all pairs of updates. Each n x n matrix then takes 256 MiB.
inline constexpr size_t kMaxPairwiseUpdates = 8192;
inline constexpr size_t kMaxIterations = 100'000;
inline constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();

// The user's settings, as the factory of a rule or a transform gets them. The factories of one
// pipeline share one context, and run in the order of their stages.
struct StageContext {
  // Returns f, the largest number of faulty clients. Fails if the user did not give it.
  Result<size_t> RequireByzantine() {
    byzantine_used = true;
    if (byzantine) return *byzantine;
    return Fail("{} needs {}, the most clients that may be faulty", name, byzantine_spelling);
  }

  // Returns "krum with f=1", or only the name if f was not given.
  std::string Describe() const {
    return byzantine ? fmt::format("{} with f={}", name, *byzantine) : name;
  }

  // The smallest number of updates among which the honest clients are a majority.
  size_t HonestMajority() const { return 2 * byzantine.value_or(0) + 1; }

  std::string name;  // The name of the stage that is being made.
  std::optional<size_t> byzantine;
  std::string_view byzantine_spelling;
  Options options;
  std::optional<uint64_t> seed;
  bool byzantine_used = false;        // Whether some stage has called RequireByzantine.
  bool bucketed = false;              // Whether an earlier stage is bucketing.
  std::vector<std::string> warnings;  // About settings that are valid, but probably a mistake.
};

// One array of the state that a stage keeps between rounds. It refers to the stage's own memory.
struct StateTensor {
  static constexpr size_t kOfWholeModel = std::numeric_limits<size_t>::max();

  // Checkpoints store the array under this name.
  std::string Name() const {
    return block == kOfWholeModel ? std::string(role) : fmt::format("{}.{}", role, block);
  }

  std::string_view role;
  size_t block;  // The position of its block among the trained blocks, or kOfWholeModel.
  DType dtype;
  std::span<std::byte> values;
};

// A stage that keeps state between rounds. A round does not change the state until Commit, so a
// round that fails has no effect.
class StatefulStage {
 public:
  virtual ~StatefulStage() = default;

  // Allocates the state in host memory, for trained blocks of these types. If `rounds` is not zero,
  // the stage continues after that many rounds, and the caller must then fill in the state.
  virtual Status Allocate(std::span<const ArrayType> blocks, uint64_t rounds) = 0;

  // Makes the state that the last round produced the current state.
  virtual void Commit() = 0;

  // The current state. It exists only after a Commit, or after an Allocate with `rounds` above
  // zero.
  virtual std::vector<StateTensor> State() = 0;

  // Gives State() the values that a first round starts from.
  virtual Status ResetState() = 0;
};

}  // namespace fedagg
