#include "core/aggregate/updates.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <optional>

#include "core/aggregate/unrounded_mean.h"
#include "core/base/buffer.h"
#include "core/math/indices.h"
#include "core/update/convert.h"

namespace fedagg {
namespace {

// Some vectors in the form that a back end takes. It lists only the rows that the vectors use.
struct BackendRows {
  explicit BackendRows(std::span<const Mix* const> vectors) {
    if (std::ranges::all_of(vectors, [](const Mix* mix) { return IsOneRow(*mix); })) {
      for (const Mix* mix : vectors) rows.push_back(mix->front().row);
      return;
    }
    mixing.emplace();
    std::map<Mix, size_t> seen;
    for (const Mix* mix : vectors) {
      const auto [entry, is_new] = seen.try_emplace(*mix, seen.size());
      mixing->of_row.push_back(entry->second);
      if (is_new) mixing->distinct.push_back(*mix);
    }
    std::map<size_t, size_t> positions;
    for (Mix& mix : mixing->distinct) {
      for (Term& term : mix) {
        const auto [entry, is_new] = positions.try_emplace(term.row, rows.size());
        if (is_new) rows.push_back(term.row);
        term.row = entry->second;
      }
    }
    if (rows.empty()) rows.push_back(0);  // All vectors are zero, but a back end needs a row.
  }

  std::vector<size_t> rows;
  std::optional<Mixing> mixing;
};

}  // namespace

Updates::Updates(Backend& backend, const Batch& batch, std::span<const std::byte* const> half_steps)
    : backend_(&backend),
      batch_(&batch),
      has_last_step_(!half_steps.empty()),
      weights_(batch.weights),
      vector_of_client_(Indices(batch.count())) {
  for (const Block& block : batch.blocks) {
    std::vector<const std::byte*> rows;
    rows.reserve(block.rows.count() + 2);
    rows.assign(block.rows.data.begin(), block.rows.data.end());
    rows.push_back(block.reference);
    rows.push_back(has_last_step_ ? half_steps[parts_.size()] : nullptr);
    parts_.push_back({block.rows.dtype, std::move(rows), block.rows.columns, block.out,
                      block.on_device && !has_last_step_});
  }
  for (size_t i = 0; i < batch.count(); ++i) vectors_.push_back({{i, 1}});
}

size_t Updates::columns() const {
  return std::transform_reduce(parts_.begin(), parts_.end(), size_t{0}, std::plus(),
                               [](const Part& part) { return part.columns; });
}

std::vector<std::string> Updates::Names() const {
  std::vector<std::string> names(count());
  for (size_t client = 0; client < batch_->count(); ++client) {
    std::string& name = names[vector_of_client_[client]];
    name += (name.empty() ? "" : "+") + batch_->names[client];
  }
  return names;
}

DType Updates::CommonDType() const {
  return std::ranges::count(parts_, DType::kF64, &Part::dtype) > 0 ? DType::kF64 : DType::kF32;
}

Mix Updates::reference() const {
  const bool given = !batch_->blocks.empty() && batch_->blocks.front().reference != nullptr;
  return given ? Mix{{batch_->count(), 1}} : Mix{};
}

Mix Updates::last_step() const { return has_last_step_ ? Mix{{batch_->count() + 1, 2}} : Mix{}; }

Result<size_t> Updates::Find(std::string_view name) const {
  const auto found = std::ranges::find(batch_->names, name);
  if (found == batch_->names.end()) return Fail("no usable update came from '{}'", name);
  return vector_of_client_[found - batch_->names.begin()];
}

std::vector<size_t> Updates::ClientsIn(std::span<const size_t> chosen) const {
  std::vector<size_t> clients;
  std::vector<bool> listed(batch_->count());
  for (const size_t i : chosen) {
    for (const Term& term : vectors_[i]) {
      if (term.row >= listed.size() || listed[term.row]) continue;
      listed[term.row] = true;
      clients.push_back(term.row);
    }
  }
  return clients;
}

void Updates::Replace(std::vector<Mix> vectors) {
  FEDAGG_CHECK(vectors.size() == count());
  vectors_ = std::move(vectors);
}

void Updates::PadTo(size_t total) {
  vectors_.resize(std::max(total, count()), reference());
  weights_.resize(count());
}

void Updates::Merge(std::span<const std::vector<size_t>> groups) {
  std::vector<Mix> means;
  std::vector<double> weights(groups.size());
  std::vector<size_t> group_of(count());
  for (const std::vector<size_t>& group : groups) {
    for (const size_t member : group) {
      group_of[member] = means.size();
      weights[means.size()] += weights_[member];
    }
    means.push_back(MeanOf(vectors_, group));
  }
  for (size_t& vector : vector_of_client_) vector = group_of[vector];
  for (double& weight : weights) weight = std::min(weight, std::numeric_limits<double>::max());
  vectors_ = std::move(means);
  weights_ = std::move(weights);
}

Updates Updates::Sample(size_t columns) const {
  constexpr size_t kSlices = 4;
  const size_t gap = CeilDiv(this->columns(), kSlices);
  Updates sample = *this;
  sample.parts_.clear();
  size_t begin = gap / 2;  // The start of the next slice, relative to this part.
  for (const Part& part : parts_) {
    for (; begin < part.columns; begin += gap) {
      Part& slice = sample.parts_.emplace_back(part);
      slice.columns = std::min(columns / kSlices, part.columns - begin);
      for (const std::byte*& row : slice.rows) {
        if (row != nullptr) row += begin * SizeOf(part.dtype);
      }
    }
    begin -= part.columns;
  }
  return sample;
}

std::vector<const Mix*> Updates::Pick(std::span<const size_t> chosen) const {
  std::vector<const Mix*> picked;
  picked.reserve(chosen.size() + 1);
  for (const size_t i : chosen) picked.push_back(&vectors_[i]);
  return picked;
}

// Calls work(segments, mixing) for the vectors. The segments have outputs only if `writes` is true.
template <typename Work>
Status Updates::WithSegments(std::span<const Mix* const> vectors, bool writes, Work work) const {
  const BackendRows used(vectors);
  std::vector<const std::byte*> addresses;
  addresses.reserve(parts_.size() * used.rows.size());
  std::vector<RowSegment> segments;
  segments.reserve(parts_.size());
  for (const Part& part : parts_) {
    for (const size_t row : used.rows) addresses.push_back(part.rows[row]);
    const Rows rows{part.dtype, std::span(addresses).last(used.rows.size()), part.columns};
    segments.push_back({rows, writes ? part.out : nullptr, part.on_device});
  }
  return work(segments, used.mixing ? &*used.mixing : nullptr);
}

Status Updates::CheckSquare(double& square) const {
  if (std::isfinite(square)) return {};
  if (!batch_->checked) return Fail("an update may hold a value that is not finite");
  square = std::numeric_limits<double>::infinity();
  return {};
}

Result<SymmetricMatrix> Updates::Gram(std::span<const size_t> chosen, const Mix& centre) const {
  std::vector<const Mix*> vectors = Pick(chosen);
  vectors.push_back(&centre);
  SymmetricMatrix gram(chosen.size());
  FEDAGG_TRY(WithSegments(vectors, false, [&](RowSegments segments, const Mixing* mixing) {
    return backend_->Gram(segments, mixing, gram);
  }));
  for (size_t i = 0; i < gram.size(); ++i) FEDAGG_TRY(CheckSquare(gram(i, i)));
  return gram;
}

Result<std::vector<double>> Updates::SquaredDistancesTo(const Mix& centre) const {
  std::vector<const Mix*> vectors = Pick(Indices(count()));
  vectors.push_back(&centre);
  std::vector<double> squares(count());
  FEDAGG_TRY(WithSegments(vectors, false, [&](RowSegments segments, const Mixing* mixing) {
    return backend_->Norms(segments, mixing, squares);
  }));
  for (double& square : squares) FEDAGG_TRY(CheckSquare(square));
  return squares;
}

std::vector<double> Updates::RowWeights(const Mix& mix) const {
  std::vector<double> weights(batch_->count() + 2);
  for (const auto [row, weight] : mix) weights[row] = weight;
  return weights;
}

// A back end keeps the dtype, so a block of another dtype goes through a buffer.
Status Updates::Read(const Mix& mix, std::span<std::byte> out) const {
  const DType dtype = CommonDType();
  FEDAGG_CHECK(out.size() == columns() * SizeOf(dtype));
  if (mix.empty()) return std::ranges::fill(out, std::byte{0}), Status();
  const std::vector<double> weights = RowWeights(mix);
  std::vector<std::byte> narrow;
  for (const Part& part : parts_) {
    const std::span<std::byte> place = out.first(part.columns * SizeOf(dtype));
    out = out.subspan(place.size());
    const bool converts = part.dtype != dtype;
    if (converts) narrow.resize(part.columns * SizeOf(part.dtype));
    FEDAGG_TRY(backend_->Combine({part.dtype, part.rows, part.columns}, weights, 1,
                                 converts ? narrow.data() : place.data()));
    if (converts) FEDAGG_TRY(ConvertFloats(part.dtype, narrow, dtype, place));
  }
  return {};
}

// The back end makes the copy, because the output may be on a device.
Status Updates::WriteValues(DType dtype, Bytes values) const {
  FEDAGG_CHECK(values.size() == columns() * SizeOf(dtype));
  std::vector<std::byte> converted;
  for (const Part& part : parts_) {
    Bytes own = values.first(part.columns * SizeOf(dtype));
    values = values.subspan(own.size());
    if (part.dtype != dtype) {
      converted.resize(part.columns * SizeOf(part.dtype));
      FEDAGG_TRY(ConvertFloats(dtype, own, part.dtype, converted));
      own = converted;
    }
    const std::byte* const row = own.data();
    FEDAGG_TRY(
        backend_->Combine({part.dtype, {&row, 1}, part.columns}, std::array{1.0}, 1, part.out));
  }
  return {};
}

Status Updates::Write(const Mix& mix, double divisor) const {
  std::vector<RowSegment> segments;
  segments.reserve(parts_.size());
  for (const Part& part : parts_) {
    segments.push_back({{part.dtype, part.rows, part.columns}, part.out, part.on_device});
  }
  return backend_->Combine(segments, RowWeights(mix), divisor);
}

Status Updates::WriteWeightedMean(std::span<const double> weights) const {
  const MeanWeights scaled = FEDAGG_TRY(MeanWeights::Of(weights));
  return Write(Blend(vectors_, scaled.each), scaled.total);
}

Status Updates::WriteMean(std::span<const size_t> chosen) const {
  std::vector<double> weights(count());
  for (const size_t i : chosen) weights[i] = 1;
  return WriteWeightedMean(weights);
}

Status Updates::WriteOrderedMean(std::span<const size_t> chosen, Window window) const {
  return WithSegments(Pick(chosen), true, [&](RowSegments segments, const Mixing* mixing) {
    return backend_->OrderedMean(segments, mixing, window);
  });
}

Status Updates::VisitSumOfSteps(double divisor, const UnroundedVisitor& visit) const {
  std::vector<ArrayType> arrays;
  arrays.reserve(parts_.size());
  for (const Part& part : parts_) arrays.push_back({part.dtype, part.columns});
  const Mix step = Blend(StepsFrom(reference(), vectors_), std::vector(count(), 1 / divisor));
  std::vector<std::vector<const std::byte*>> rows(step.size());
  std::vector<RunningSum::Addend> addends;
  for (const auto [row, weight] : step) {
    std::vector<const std::byte*>& own_rows = rows[addends.size()];
    for (const Part& part : parts_) own_rows.push_back(part.rows[row]);
    addends.push_back({own_rows, weight});
  }
  const std::unique_ptr<RunningSum> sum = FEDAGG_TRY(backend_->NewRunningSum(arrays));
  FEDAGG_TRY(sum->AddAll(addends));
  return sum->VisitUnrounded(visit);
}

Status Updates::VisitOrderedStep(std::span<const Mix> ends, Window window,
                                 const UnroundedVisitor& visit) const {
  const std::vector<Mix> steps = StepsFrom(reference(), ends);
  std::vector<const Mix*> picked(steps.size());
  std::ranges::transform(steps, picked.begin(), [](const Mix& step) { return &step; });
  return WithSegments(picked, false, [&](RowSegments segments, const Mixing* mixing) {
    return VisitUnroundedOrderedMean(*backend_, segments, mixing, window, visit);
  });
}

}  // namespace fedagg
