#pragma once

#include <string>
#include <vector>

#include "core/backend/rows.h"

namespace fedagg {

// One array of the model: every update's values, and where the aggregate goes.
struct Block {
  Rows rows;
  std::byte* out;
  // The global model's values, in every block or in none. Without them updates are steps from zero.
  const std::byte* reference = nullptr;
  bool buffer = false;
  bool on_device = false;  // As in RowSegment, and true of the reference too.

  // Integers and buffers are statistics: they stay out of distances, clipping and optimisers.
  bool IsTrained() const { return IsFloat(rows.dtype) && !buffer; }
};

// Whole updates, in the order that breaks ties. Together the blocks are the model.
struct Batch {
  std::vector<Block> blocks;
  std::vector<double> weights;  // Finite and not negative.
  std::vector<std::string> names;

  // Whether all values are known to be finite. If not, one that is not either causes an error or
  // shows in the output, unless its update has no weight.
  bool checked = true;
  // Whether to score the updates even where that takes another pass over them.
  bool explain = false;

  size_t count() const { return weights.size(); }
};

// What an operator needs to see an attacker.
struct RuleScores {
  std::vector<size_t> kept;    // Best first. Empty if the rule does not choose whole updates.
  std::vector<double> scores;  // One per update, or none. Lower is better.
};

}  // namespace fedagg
