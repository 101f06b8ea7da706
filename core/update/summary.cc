#include "core/update/summary.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/base/checksum.h"
#include "core/tensor/values.h"
#include "core/update/convert.h"
#include "core/update/infinity_mask.h"
#include "core/update/match.h"

namespace fedagg {
namespace {

constexpr double kMaxScaleRatio = 10;
// Counters can differ widely between honest sites, so the scale of integers counts as at least
// this.
constexpr double kMinIntegerScale = 1e6;
// The scale of a tensor with fewer values varies too much between seeds, so it counts as at least
// 1.
constexpr size_t kMinValuesForScale = 32;

ModelSummary::Tensor SummarizeFloats(DType dtype, Bytes values) {
  ModelSummary::Tensor summary{.fixed_digest = InfinityMask::Of(dtype, values).Digest()};
  const size_t count = values.size() / SizeOf(dtype);
  std::array<double, 1024> tile;
  double squares = 0;
  for (size_t done = 0; done < count; done += tile.size()) {
    const auto part = std::span(tile).first(std::min(tile.size(), count - done));
    const Bytes source = values.subspan(done * SizeOf(dtype), part.size() * SizeOf(dtype));
    FEDAGG_CHECK(ConvertFloats(dtype, source, DType::kF64, std::as_writable_bytes(part)).ok());
    for (const double value : part) {
      if (std::isinf(value)) continue;
      squares += value * value;
      summary.largest = std::max(summary.largest, std::abs(value));
    }
  }
  summary.root_mean_square = std::sqrt(squares / static_cast<double>(std::max<size_t>(count, 1)));
  return summary;
}

ModelSummary::Tensor SummarizeIntegers(DType dtype, Bytes values) {
  const size_t count = values.size() / SizeOf(dtype);
  double squares = 0;
  for (size_t i = 0; i < count; ++i) squares += std::pow(LoadNumber(dtype, values, i), 2);
  return {std::sqrt(squares / static_cast<double>(std::max<size_t>(count, 1)))};
}

Result<std::vector<size_t>> MatchLayouts(const ModelSummary& model, const ModelSummary& other,
                                         DTypeRule accepts) {
  auto positions = FEDAGG_TRY(MatchTensors(*model.schema, *other.schema, accepts));
  for (size_t i = 0; i < positions.size(); ++i) {
    if (other.tensors[i].fixed_digest == model.tensors[positions[i]].fixed_digest) continue;
    return Fail("{}: its infinities or its values of 8 bits or fewer differ",
                model.schema->Label(positions[i]));
  }
  return positions;
}

// Unlike MayStandFor, this does not accept raw bits, because that relation is not symmetric.
bool DiffersOnlyInWidth(DType sent, DType own) { return sent == own || NeedsConversion(sent, own); }

DType Widened(DType dtype) {
  if (IsComplex(dtype)) return DType::kC128;
  return dtype == DType::kF32 ? DType::kF64 : DType::kF32;
}

}  // namespace

ModelSummary ModelSummary::Of(const Model& model) {
  ModelSummary summary{model.shared_schema()};
  for (const TensorSpec& spec : model.schema().tensors()) {
    const DType dtype = ComponentOf(spec.type.dtype);
    const Bytes values = model.tensor(summary.tensors.size());
    Tensor& tensor = summary.tensors.emplace_back();
    if (IsFloat(dtype)) tensor = SummarizeFloats(dtype, values);
    if (IsInteger(dtype)) tensor = SummarizeIntegers(dtype, values);
    if (IsOpaque(dtype)) tensor.fixed_digest = Checksum(values, 0);
    model.Evict(values);
  }
  return summary;
}

Status CheckSameLayout(const ModelSummary& model, const ModelSummary& other) {
  FEDAGG_TRY(MatchLayouts(model, other, DiffersOnlyInWidth));
  return {};
}

Status CheckSameLayoutAndScale(const ModelSummary& model, const ModelSummary& other) {
  const std::vector<size_t> positions = FEDAGG_TRY(MatchLayouts(model, other, DiffersOnlyInWidth));
  for (size_t i = 0; i < positions.size(); ++i) {
    const DType dtype = other.schema->tensors()[i].type.dtype;
    const bool is_small = other.schema->extent(i).size / SizeOf(dtype) < kMinValuesForScale;
    const double floor = IsInteger(dtype) ? kMinIntegerScale : is_small ? 1 : 0;
    const double own = model.tensors[positions[i]].root_mean_square;
    const double theirs = other.tensors[i].root_mean_square;
    if (std::max(own, theirs) <= kMaxScaleRatio * std::max(std::min(own, theirs), floor)) continue;
    return Fail("{}: expected values of about {:.2g} in size, got {:.2g}",
                model.schema->Label(positions[i]), own, theirs);
  }
  return {};
}

Status CheckSameDTypesAndScale(const ModelSummary& model, const ModelSummary& other) {
  FEDAGG_TRY(MatchLayouts(model, other, [](DType sent, DType own) { return sent == own; }));
  return CheckSameLayoutAndScale(model, other);
}

Result<std::shared_ptr<const Schema>> CommonLayout(std::span<const ModelSummary* const> models) {
  const auto named = std::ranges::find_if(models, [](auto* one) { return one->schema->named(); });
  const Schema& pattern = *(named != models.end() ? *named : models.front())->schema;
  std::vector<TensorSpec> specs(pattern.tensors().begin(), pattern.tensors().end());
  std::vector<std::map<DType, size_t>> counts(specs.size());
  std::vector<double> largest(specs.size());
  for (const ModelSummary* model : models) {
    const std::vector<size_t> positions = FEDAGG_TRY(MatchTensors(pattern, *model->schema));
    for (size_t i = 0; i < positions.size(); ++i) {
      ++counts[positions[i]][model->schema->tensors()[i].type.dtype];
      largest[positions[i]] = std::max(largest[positions[i]], model->tensors[i].largest);
    }
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    DType& dtype = specs[i].type.dtype;
    const auto rank = [](const auto& count) {
      return std::pair(count.second, SizeOf(count.first));
    };
    dtype = std::ranges::max_element(counts[i], {}, rank)->first;
    while (largest[i] > 0 && largest[i] > LargestOf(ComponentOf(dtype))) dtype = Widened(dtype);
  }
  return Schema::Make(std::move(specs),
                      pattern.ordered() ? TensorOrder::kKnown : TensorOrder::kUnknown);
}

}  // namespace fedagg
