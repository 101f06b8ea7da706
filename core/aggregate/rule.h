#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/backend/backend.h"
#include "core/base/scalar.h"

namespace fedagg {

// One array of the model: every update's values, and where the aggregate goes.
struct Block {
  Rows rows;
  std::byte* out;
};

// Whole updates, in the order that breaks ties. Together the blocks are the model.
struct Batch {
  std::vector<Block> blocks;
  std::vector<double> weights;  // Finite and not negative.

  size_t count() const { return weights.size(); }
};

// Which updates a rule used, and how it scored them. Both are empty if it does not choose.
struct Verdict {
  std::vector<size_t> kept;    // Best first.
  std::vector<double> scores;  // One per update; lower is better.
};

// A way to make one model of many. It decides on the host, and leaves the work that grows with the
// model to a back end.
class Rule {
 public:
  virtual ~Rule() = default;

  // With its parameters, for messages: "krum with f=1".
  virtual std::string Describe() const = 0;

  virtual size_t MinimumUpdates() const = 0;

  // True for the weighted mean, which can take updates one at a time.
  virtual bool IsLinear() const { return false; }

  // Writes every block's output, or fails if there are too few updates. Integer and bool blocks
  // stay out of the rule's own arithmetic: they get the weighted mean under a linear rule and the
  // median under any other, since a mean would be a way round the rule.
  Result<Verdict> Apply(Backend& backend, const Batch& batch) const;

  Status CheckCount(size_t updates) const;

 private:
  // There are enough updates, and every block holds floats.
  virtual Result<Verdict> ApplyToFloats(Backend& backend, const Batch& batch) const = 0;
};

// The sum of `weights`, or an error if it is zero.
Result<double> TotalWeight(std::span<const double> weights);

}  // namespace fedagg
