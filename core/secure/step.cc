#include "core/secure/step.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/tensor/values.h"
#include "core/update/convert.h"
#include "core/update/fixed_values.h"
#include "core/update/match.h"

namespace fedagg::secure {
namespace {

Status Widen(DType dtype, Bytes tensor, size_t first, std::span<double> out) {
  const Bytes values = tensor.subspan(first * SizeOf(dtype), out.size() * SizeOf(dtype));
  if (IsFloat(dtype)) return ConvertFloats(dtype, values, DType::kF64, std::as_writable_bytes(out));
  for (size_t i = 0; i < out.size(); ++i) out[i] = LoadNumber(dtype, values, i);
  return {};
}

}  // namespace

Result<Step> Step::Make(FitTerms terms, SealedModel base, SealedModel trained) {
  if (terms.summed.size() != base->schema().tensors().size()) {
    return Fail("the terms of secure aggregation are of another model");
  }
  Step step(std::move(terms), std::move(base), std::move(trained));
  FEDAGG_TRY(step.Match());
  FEDAGG_TRY(step.Measure());
  return step;
}

Status Step::Match() {
  const Schema& schema = base_->schema();
  const std::vector<size_t> in_base = FEDAGG_TRY(MatchTensors(schema, trained_->schema()));
  positions_.resize(in_base.size());
  for (size_t i = 0; i < in_base.size(); ++i) {
    const size_t tensor = in_base[i];
    positions_[tensor] = i;
    if (!IsOpaque(ComponentAt(schema, tensor))) continue;
    if (terms_.summed[tensor]) return Fail("{} cannot be summed", schema.Label(tensor));
    if (!std::ranges::equal(base_->tensor(tensor), trained_->tensor(i))) {
      return ChangedOpaqueTensor(schema, tensor);
    }
  }
  return {};
}

Status Step::Measure() {
  double square = 0;
  for (const WordLayout::Part& part : layout_.parts()) {
    double largest = 0;
    FEDAGG_TRY(VisitStrips(part, [&](size_t, std::span<const double> values) {
      for (const double value : values) {
        largest = std::max(largest, std::abs(value));
        square += value * value;
      }
    }));
    const std::optional<uint8_t> range = RangeFor(largest);
    if (!range || std::isnan(square)) {
      return Fail("{}: its step is not finite", base_->schema().Label(part.tensor));
    }
    ranges_.push_back(terms_.clip ? 0 : *range);
  }
  length_ = std::sqrt(square);
  return {};
}

Status Step::VisitStrips(const WordLayout::Part& part, const StripVisitor& visit) const {
  const size_t position = positions_[part.tensor];
  const DType own = base_->schema().tensors()[part.tensor].type.dtype;
  const DType sent = trained_->schema().tensors()[position].type.dtype;
  const DType trained = ComponentOf(NeedsConversion(sent, own) ? sent : own);
  std::array<double, 2048> before;
  std::array<double, before.size()> step;
  for (size_t first = 0; first < part.words; first += step.size()) {
    const size_t count = std::min(step.size(), part.words - first);
    FEDAGG_TRY(Widen(ComponentOf(own), base_->tensor(part.tensor), first, {before.data(), count}));
    FEDAGG_TRY(Widen(trained, trained_->tensor(position), first, {step.data(), count}));
    // The comparison gives a step of zero for an infinity that has not changed.
    for (size_t i = 0; i < count; ++i) step[i] = step[i] == before[i] ? 0 : step[i] - before[i];
    visit(first, {step.data(), count});
  }
  return {};
}

// With a clip, rounding goes towards zero, so that it cannot make the step longer.
Result<Model> Step::Encode(const GroupTerms& group, double share) const {
  const std::shared_ptr<const Schema> schema = FEDAGG_TRY(layout_.ToSchema());
  Model encoded = FEDAGG_TRY(Model::Allocate(schema));
  const std::span<uint32_t> words = encoded.values<uint32_t>(0);
  const bool is_clipped = terms_.clip && length_ > *terms_.clip;
  if (is_clipped) share *= *terms_.clip / length_;
  const double to_nearest = terms_.clip ? 0 : 0.5;
  for (size_t i = 0; const WordLayout::Part& part : layout_.parts()) {
    const double factor = share / UnitOf(terms_, group, i++);
    FEDAGG_TRY(VisitStrips(part, [&](size_t first, std::span<const double> values) {
      std::ranges::transform(values, &words[part.first_word + first], [&](double value) {
        return static_cast<int32_t>(value * factor + std::copysign(to_nearest, value));
      });
    }));
  }
  words[layout_.member_count()] = 1;
  words[layout_.unclipped_count()] = terms_.clip && !is_clipped ? 1 : 0;
  return encoded;
}

}  // namespace fedagg::secure
