#include "python/own_rule.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "core/aggregate/geometry.h"
#include "core/math/indices.h"
#include "python/gil.h"
#include "python/values.h"

namespace fedagg::python {
namespace {

namespace nb = nanobind;

// The array owns the buffer.
nb::object ToArray(Buffer buffer, DType dtype, std::initializer_list<size_t> shape) {
  auto* const held = new Buffer(std::move(buffer));
  const nb::capsule owner(held, [](void* owned) noexcept { delete static_cast<Buffer*>(owned); });
  const auto type = dtype == DType::kF64 ? nb::dtype<double>() : nb::dtype<float>();
  return nb::cast(nb::ndarray<nb::numpy>(held->bytes().data(), shape, owner, {}, type));
}

Buffer Allocate(size_t count, DType dtype) {
  return ValueOf<std::runtime_error>(Buffer::Allocate(count * SizeOf(dtype)));
}

double* DoublesIn(Buffer& buffer) { return reinterpret_cast<double*>(buffer.bytes().data()); }

}  // namespace

RuleUpdates::RuleUpdates(const Updates& updates, size_t byzantine)
    : names_(updates.Names()),
      weights_(updates.weights().begin(), updates.weights().end()),
      byzantine_(byzantine),
      columns_(updates.columns()),
      dtype_(updates.CommonDType()),
      updates_(updates),
      is_checked_(updates.is_checked()) {}

Result<RuleScores> RuleUpdates::Finish() const {
  FEDAGG_TRY(failure_);
  return scores_;
}

void RuleUpdates::Run(const std::function<Status()>& work) {
  const Status status = [&] {
    const GilRelease unlocked;
    return executor_([&] {
      if (failure_.ok()) failure_ = work();
      has_failed_ = !failure_.ok();
      return failure_;
    });
  }();
  ValueOf<std::runtime_error>(status);
}

// A rule must never see a NaN, nor hide one behind a weight of zero. Measuring fails if there is
// one, so this extra pass is needed only for a rule that has measured nothing.
Status RuleUpdates::CheckValues() {
  if (!is_checked_) FEDAGG_TRY(updates_.SquaredDistancesTo(updates_.reference()));
  is_checked_ = true;
  return {};
}

nb::object RuleUpdates::Distances() {
  const size_t n = names_.size();
  if (n > kMaxPairwiseUpdates) {
    throw std::invalid_argument(
        fmt::format("distances() has a limit of {} updates, got {}", kMaxPairwiseUpdates, n));
  }
  Buffer out = Allocate(n * n, DType::kF64);
  Run([&]() -> Status {
    const SymmetricMatrix distances = FEDAGG_TRY(MeasureDistances(updates_));
    is_checked_ = is_checked_ || n > 1;
    for (size_t i = 0; i < n * n; ++i) DoublesIn(out)[i] = distances(i / n, i % n);
    return {};
  });
  return ToArray(std::move(out), DType::kF64, {n, n});
}

nb::object RuleUpdates::Norms() {
  Buffer out = Allocate(names_.size(), DType::kF64);
  Run([&]() -> Status {
    const std::vector squares = FEDAGG_TRY(updates_.SquaredDistancesTo(updates_.reference()));
    is_checked_ = true;
    std::ranges::copy(squares, DoublesIn(out));
    return {};
  });
  return ToArray(std::move(out), DType::kF64, {names_.size()});
}

// Returns a row for each update, or one row with the reference.
nb::object RuleUpdates::Read(bool is_reference) {
  const size_t rows = is_reference ? 1 : names_.size();
  const size_t row_bytes = columns_ * SizeOf(dtype_);
  Buffer out = Allocate(rows * columns_, dtype_);
  Run([&]() -> Status {
    if (is_reference) return updates_.Read(updates_.reference(), out.bytes());
    FEDAGG_TRY(CheckValues());
    for (size_t i = 0; i < rows; ++i) {
      FEDAGG_TRY(
          updates_.Read(updates_.vectors()[i], out.bytes().subspan(i * row_bytes, row_bytes)));
    }
    return {};
  });
  return ToArray(std::move(out), dtype_, {rows, columns_});
}

void RuleUpdates::WriteWeightedMean(const std::vector<double>& weights) {
  FEDAGG_CHECK(weights.size() == names_.size());
  std::vector<size_t> kept = Indices(weights.size());
  if (std::erase_if(kept, [&](size_t i) { return weights[i] == 0; }) == 0) kept.clear();
  Run([&]() -> Status {
    FEDAGG_TRY(CheckValues());
    scores_.kept = kept;
    return updates_.WriteWeightedMean(weights);
  });
}

void RuleUpdates::WriteTrimmedMean(size_t trim, const std::vector<size_t>& among) {
  FEDAGG_CHECK(2 * trim < among.size() && std::ranges::max(among) < names_.size());
  Run([&]() -> Status {
    FEDAGG_TRY(CheckValues());
    if (among.size() < names_.size()) scores_.kept = among;
    return updates_.WriteOrderedMean(among, Window::Trimmed(among.size(), trim));
  });
}

void RuleUpdates::WriteValues(nb::handle values) {
  const auto vector = nb::cast<nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>>(values);
  FEDAGG_CHECK(vector.size() == columns_);
  const DType dtype = vector.dtype() == nb::dtype<double>() ? DType::kF64 : DType::kF32;
  const Bytes bytes(static_cast<const std::byte*>(vector.data()), vector.nbytes());
  Run([&]() -> Status {
    FEDAGG_TRY(CheckValues());
    return updates_.WriteValues(dtype, bytes).In("the rule's vector");
  });
}

std::function<RuleFactory> OwnRuleFactory(RuleCaller call, bool has_reference) {
  return [call = std::move(call), has_reference](StageContext& context) -> Result<Rule> {
    const auto apply = [call, byzantine = context.byzantine.value_or(0)](
                           const Updates& updates) -> Result<RuleScores> {
      const auto shared = std::make_shared<RuleUpdates>(updates, byzantine);
      FEDAGG_TRY(call(shared));
      return shared->Finish();
    };
    return Rule{.description = context.Describe(),
                .min_updates = context.HonestMajority(),
                .apply = apply,
                .uses_reference = has_reference,
                .needs_majority = false};
  };
}

void BindRuleUpdates(nb::module_& module) {
  nb::class_<RuleUpdates>(module, "RuleUpdates")
      .def_ro("names", &RuleUpdates::names_)
      .def_ro("weights", &RuleUpdates::weights_)
      .def_ro("byzantine", &RuleUpdates::byzantine_)
      .def_ro("columns", &RuleUpdates::columns_)
      .def_prop_ro("has_failed", [](const RuleUpdates& self) { return self.has_failed_.load(); })
      .def("distances", &RuleUpdates::Distances)
      .def("norms", &RuleUpdates::Norms)
      .def("read", &RuleUpdates::Read)
      .def("write_weighted_mean", &RuleUpdates::WriteWeightedMean)
      .def("write_trimmed_mean", &RuleUpdates::WriteTrimmedMean)
      .def("write_values", &RuleUpdates::WriteValues);
}

}  // namespace fedagg::python
