#include "server/aggregation/pipeline_state.h"

#include <algorithm>

#include "core/aggregate/model_ranges.h"

namespace fedagg {
namespace {

std::vector<Segment> TrainedSegments(const Schema& schema, const std::vector<bool>& buffers) {
  std::vector<Segment> segments;
  for (const ModelRange& range : SplitByRole(schema, buffers)) {
    if (range.IsTrained()) segments.push_back(range.segment);
  }
  return segments;
}

size_t EndOf(const Segment& segment) {
  return segment.offset + segment.columns * SizeOf(segment.dtype);
}

}  // namespace

void AddToState(std::span<const StateTensor> rows, std::vector<TensorSpec>& specs,
                std::vector<Bytes>& values) {
  for (const StateTensor& row : rows) {
    specs.push_back({row.Name(), {row.dtype, {row.values.size() / SizeOf(row.dtype)}}});
    values.emplace_back(row.values);
  }
}

Status LoadState(const TensorViews& stored, const std::vector<bool>& stored_buffers,
                 const Schema& schema, const std::vector<bool>& buffers,
                 std::span<const StateTensor> rows) {
  const Error mismatch =
      Fail("the checkpoint's state is not that of this rule, optimizer and buffers");
  if (rows.empty()) return {};
  if (stored.schema == nullptr) return mismatch;
  const auto tensors = stored.schema->tensors();
  const std::vector<Segment> before = TrainedSegments(schema, stored_buffers);
  const std::vector<Segment> now = TrainedSegments(schema, buffers);
  for (const StateTensor& row : rows) {
    if (row.block == StateTensor::kOfWholeModel) {
      const TensorSpec spec{row.Name(), {row.dtype, {row.values.size() / SizeOf(row.dtype)}}};
      const auto source = std::ranges::find(tensors, spec);
      if (source == tensors.end()) return mismatch;
      std::ranges::copy(stored.values[source - tensors.begin()], row.values.begin());
      continue;
    }
    const Segment& part = now[row.block];
    const auto whole = std::ranges::find_if(before, [&](const Segment& segment) {
      return segment.offset <= part.offset && EndOf(part) <= EndOf(segment);
    });
    if (whole == before.end()) return mismatch;
    const StateTensor stored_row{row.role, static_cast<size_t>(whole - before.begin())};
    const auto source =
        std::ranges::find(tensors, TensorSpec{stored_row.Name(), {row.dtype, {whole->columns}}});
    if (source == tensors.end()) return mismatch;
    const size_t skipped = (part.offset - whole->offset) / SizeOf(part.dtype) * SizeOf(row.dtype);
    std::ranges::copy(stored.values[source - tensors.begin()].subspan(skipped, row.values.size()),
                      row.values.begin());
  }
  return {};
}

}  // namespace fedagg
