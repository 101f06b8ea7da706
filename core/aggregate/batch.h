#pragma once

#include <algorithm>
#include <iterator>
#include <span>
#include <string>
#include <vector>

#include "core/backend/rows.h"

namespace fedagg {

// One array of the model: its values in every update, and the place for its aggregate.
struct Block {
  Rows rows;
  std::byte* out;
  // The global model's values. Either every block has them or none does. Without them, the updates
  // are steps from zero.
  const std::byte* reference = nullptr;
  bool buffer = false;
  bool on_device = false;  // As in RowSegment. It also applies to `reference`.

  // Integers and buffers are statistics. Distances, clipping and optimisers ignore them.
  bool IsTrained() const { return IsFloat(rows.dtype) && !buffer; }
  bool IsStatistic() const { return !IsTrained() && !IsOpaque(rows.dtype); }
};

inline std::vector<Block> TrainedBlocks(std::span<const Block> blocks) {
  std::vector<Block> trained;
  std::ranges::copy_if(blocks, std::back_inserter(trained), &Block::IsTrained);
  return trained;
}

// The updates of one round. The blocks together make up the model. If two updates tie, the earlier
// update wins.
struct Batch {
  std::vector<Block> blocks;
  std::vector<double> weights;  // One for each update. Finite and not negative.
  std::vector<std::string> names;

  // Whether all values are known to be finite. If false, a NaN or an infinity either causes an
  // error or appears in the output, unless its update has a weight of zero.
  bool checked = true;
  // Whether to score the updates even if that takes another pass over them.
  bool explain = false;

  size_t count() const { return weights.size(); }
};

// How a rule judged the updates. It helps an operator to find an attacker.
struct RuleScores {
  // Positions of updates, best first. Empty if the rule does not choose whole updates.
  std::vector<size_t> kept;
  std::vector<double> scores;  // One for each update, or empty. Lower is better.
};

}  // namespace fedagg
