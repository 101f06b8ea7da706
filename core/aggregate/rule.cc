#include "core/aggregate/rule.h"

#include <numeric>

#include "core/aggregate/integers.h"
#include "core/base/text.h"

namespace fedagg {

Result<Verdict> Rule::Apply(Backend& backend, const Batch& batch) const {
  FEDAGG_TRY(CheckCount(batch.count()));
  Batch floats{.weights = batch.weights};
  for (const Block& block : batch.blocks) {
    const Rows& rows = block.rows;
    if (IsFloat(rows.dtype)) {
      floats.blocks.push_back(block);
    } else if (IsLinear()) {
      const auto sum = NewIntegerSum(rows.dtype, rows.columns);
      for (size_t i = 0; i < rows.count(); ++i)
        FEDAGG_TRY(sum->Add(rows.data[i], batch.weights[i]));
      const double total = FEDAGG_TRY(TotalWeight(batch.weights));
      FEDAGG_TRY(sum->Read(total, block.out));
    } else {
      IntegerMedian(rows, block.out);
    }
  }
  return ApplyToFloats(backend, floats);
}

Status Rule::CheckCount(size_t updates) const {
  if (updates >= MinimumUpdates()) return {};
  return Fail("{} needs {}, got {}", Describe(), Counted(MinimumUpdates(), "update"), updates);
}

Result<double> TotalWeight(std::span<const double> weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (total > 0) return total;
  return Fail("every update to be averaged has a weight of zero");
}

}  // namespace fedagg
