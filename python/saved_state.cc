#include "python/saved_state.h"

#include <algorithm>

#include "python/values.h"

namespace fedagg::python {

SavedState SavedState::Of(PipelineRunner& runner) {
  SavedState saved{runner.rounds()};
  if (saved.rounds == 0) return saved;
  for (const auto& [dtype, columns] : runner.state_layout()) {
    saved.blocks.emplace_back(NameOf(dtype), columns);
  }
  for (const StateTensor& tensor : runner.State())
    saved.tensors.emplace_back(AsText(tensor.values));
  return saved;
}

Status SavedState::RestoreTo(PipelineRunner& runner) const {
  std::vector<Block> layout;
  layout.reserve(blocks.size());
  for (const auto& [dtype, columns] : blocks) {
    layout.push_back({{FEDAGG_TRY(ToDType(dtype)), {}, columns}, nullptr});
  }
  FEDAGG_TRY(runner.Resume(layout, rounds));
  const std::vector<StateTensor> state = runner.State();
  const auto same_size = [](const StateTensor& tensor, const std::string& bytes) {
    return tensor.values.size() == bytes.size();
  };
  if (!std::ranges::equal(state, tensors, same_size)) {
    return Fail("the saved state does not fit {}", runner.pipeline().DescribeWithOptimizer());
  }
  for (size_t i = 0; i < state.size(); ++i) {
    std::ranges::copy(AsBytes(tensors[i]), state[i].values.begin());
  }
  return {};
}

}  // namespace fedagg::python
