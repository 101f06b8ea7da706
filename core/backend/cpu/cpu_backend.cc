#include "core/backend/cpu/cpu_backend.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/parallel_reduce.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <valarray>

#include <fmt/ranges.h>
#include <hwy/targets.h>

#include "core/backend/cpu/kernels.h"
#include "core/base/buffer.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

using cpu::Kernels;

// Tasks get whole strips of this many columns, so that threads share no cache line.
constexpr size_t kStripColumns = 1024;
// A smaller task is not worth the cost of waking a thread.
constexpr size_t kValuesPerTask = size_t{1} << 18;

using Strips = tbb::blocked_range<size_t>;

Strips StripsOf(const MixedRows& rows, size_t max_tasks, size_t min_columns = 0) {
  const size_t strips = CeilDiv(rows.source.columns, kStripColumns);
  const size_t height = std::max<size_t>(rows.source.count(), 1);
  const size_t columns = std::max(CeilDiv(kValuesPerTask, height), min_columns);
  return {0, strips, std::max(CeilDiv(columns, kStripColumns), strips / max_tasks)};
}

// One task's part of the rows: the columns of a range of strips.
class ColumnSlice {
 public:
  ColumnSlice(const MixedRows& whole, const Strips& strips)
      : dtype_(whole.source.dtype),
        mixing_(whole.mixing),
        begin_(strips.begin() * kStripColumns),
        columns_(std::min(strips.end() * kStripColumns, whole.source.columns) - begin_) {
    for (const std::byte* row : whole.source.data) data_.push_back(row + byte_offset());
  }

  Rows rows() const { return {dtype_, data_, columns_}; }
  MixedRows mixed_rows() const { return {rows(), mixing_}; }
  size_t begin() const { return begin_; }
  size_t columns() const { return columns_; }
  size_t byte_offset() const { return begin_ * SizeOf(dtype_); }

 private:
  DType dtype_;
  const Mixing* mixing_;
  size_t begin_;
  size_t columns_;
  std::vector<const std::byte*> data_;
};

template <typename Work>
void ForEachSlice(const MixedRows& rows, Work work) {
  tbb::parallel_for(StripsOf(rows, 4096),
                    [&](const Strips& strips) { work(ColumnSlice(rows, strips)); });
}

// Adds up the results of `work(slice, sums)`. The order of additions depends only on the input, so
// the last bits do not depend on the number of threads.
template <typename Sums, typename Work>
Sums SumOverSlices(const MixedRows& rows, Work work) {
  struct Body {
    Body(const MixedRows& all, Work& task_work)
        : rows(all), work(task_work), sums(all.count() - 1) {}
    Body(Body& other, tbb::split) : Body(other.rows, other.work) {}

    void operator()(const Strips& strips) { work(ColumnSlice(rows, strips).mixed_rows(), sums); }
    void join(const Body& other) { sums += other.sums; }

    const MixedRows& rows;
    Work& work;
    Sums sums;
  } body(rows, work);
  // Each task has its own sums, up to n x n of them. A task needs enough columns to justify that
  // cost.
  tbb::parallel_deterministic_reduce(StripsOf(rows, 48, 8 * rows.count()), body);
  return std::move(body.sums);
}

class CpuRunningSum final : public RunningSum {
 public:
  struct Array {
    DType dtype;
    Buffer sums;
  };

  CpuRunningSum(const Kernels& kernels, std::vector<Array> arrays)
      : kernels_(kernels), arrays_(std::move(arrays)) {}

  Status AddAll(std::span<const Addend> models) override {
    std::vector<double> weights;
    std::vector<std::vector<const std::byte*>> rows_by_array(arrays_.size());
    for (const Addend& model : models) {
      if (model.weight == 0) continue;
      weights.push_back(model.weight);
      for (size_t i = 0; i < arrays_.size(); ++i) rows_by_array[i].push_back(model.rows[i]);
    }
    if (weights.empty()) return {};
    const bool stale = std::exchange(stale_, false);
    for (size_t i = 0; i < arrays_.size(); ++i) {
      const std::span<double> sums = arrays_[i].sums.as<double>();
      ForEachSlice(Rows{arrays_[i].dtype, rows_by_array[i], sums.size()},
                   [&](const ColumnSlice& slice) {
                     kernels_.accumulate(slice.rows(), weights, stale,
                                         sums.subspan(slice.begin(), slice.columns()));
                   });
    }
    return {};
  }

  Status Read(double divisor, std::span<std::byte* const> outs) override {
    const bool stale = std::exchange(stale_, false);
    for (size_t i = 0; i < arrays_.size(); ++i) {
      const std::span<double> sums = arrays_[i].sums.as<double>();
      if (stale) std::ranges::fill(sums, 0.0);
      ForEachSlice(Rows{arrays_[i].dtype, {}, sums.size()}, [&](const ColumnSlice& slice) {
        kernels_.divide(sums.subspan(slice.begin(), slice.columns()), divisor, arrays_[i].dtype,
                        outs[i] + slice.byte_offset());
      });
    }
    return {};
  }

  Status VisitUnrounded(const UnroundedVisitor& visit) override {
    for (size_t i = 0; i < arrays_.size(); ++i) {
      const std::span<double> sums = arrays_[i].sums.as<double>();
      if (stale_) std::ranges::fill(sums, 0.0);
      FEDAGG_TRY(visit(i, 0, sums));
    }
    return {};
  }

  void Reset() override { stale_ = true; }

 private:
  Kernels kernels_;
  std::vector<Array> arrays_;
  bool stale_ = true;  // If true, the sum is zero, whatever the memory holds.
};

class CpuMoments final : public Moments {
 public:
  CpuMoments(const Kernels& kernels, std::span<MomentState* const> states)
      : kernels_(kernels), states_(states.begin(), states.end()) {}

  Status Step(const StepSettings& settings, std::span<const std::byte* const> references,
              std::span<std::byte* const> aggregates) override {
    for (size_t i = 0; i < states_.size(); ++i) {
      MomentState& state = *states_[i];
      const Rows rows{state.layout.dtype, references.subspan(i, 1), state.layout.columns};
      ForEachSlice(rows, [&](const ColumnSlice& slice) {
        kernels_.step(slice.rows(), settings, state.Before(slice.begin()),
                      state.After(slice.begin()), aggregates[i] + slice.byte_offset());
      });
    }
    return {};
  }

 private:
  Kernels kernels_;
  std::vector<MomentState*> states_;
};

class CpuBackend final : public Backend {
 public:
  std::string_view name() const override { return "cpu"; }

  std::string Describe() const override {
    return fmt::format("{}, {}", kernels_.instruction_set,
                       Pluralize(tbb::this_task_arena::max_concurrency(), "thread"));
  }

  Status Combine(RowSegments segments, std::span<const double> weights, double divisor) override {
    const WeightedRows used(segments, weights);
    Mix mix;
    for (const double weight : used.weights) mix.push_back({mix.size(), weight});
    for (const RowSegment& segment : used.segments) {
      ForEachSlice(segment.rows, [&](const ColumnSlice& slice) {
        kernels_.combine(slice.rows(), mix, divisor, segment.out + slice.byte_offset());
      });
    }
    return {};
  }

  Result<std::unique_ptr<RunningSum>> NewRunningSum(std::span<const ArrayType> arrays) override {
    std::vector<CpuRunningSum::Array> sums;
    for (const auto& [dtype, columns] : arrays) {
      sums.push_back({dtype, FEDAGG_TRY(Buffer::Allocate(columns * sizeof(double)))});
    }
    return std::make_unique<CpuRunningSum>(kernels_, std::move(sums));
  }

  Status Gram(RowSegments segments, const Mixing* mixing, SymmetricMatrix& sums) override {
    for (const RowSegment& segment : segments) {
      const MixedRows rows(segment.rows, mixing);
      FEDAGG_CHECK(sums.size() + 1 == rows.count());
      if (sums.size() > 0) sums += SumOverSlices<SymmetricMatrix>(rows, kernels_.gram);
    }
    return {};
  }

  Status Norms(RowSegments segments, const Mixing* mixing, std::span<double> sums) override {
    using Sums = std::valarray<double>;
    for (const RowSegment& segment : segments) {
      const MixedRows rows(segment.rows, mixing);
      FEDAGG_CHECK(sums.size() + 1 == rows.count());
      const Sums norms = SumOverSlices<Sums>(rows, [&](const MixedRows& slice, Sums& partial) {
        kernels_.norms(slice, {std::begin(partial), partial.size()});
      });
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += norms[i];
    }
    return {};
  }

  Status OrderedMean(RowSegments segments, const Mixing* mixing, Window window) override {
    if (segments.empty()) return {};
    const size_t count = MixedRows(segments.front().rows, mixing).count();
    FEDAGG_CHECK(window.Fits(count));
    const auto plan = cpu::OrderPlan::For(count, window);
    for (const RowSegment& segment : segments) {
      ForEachSlice({segment.rows, mixing}, [&](const ColumnSlice& slice) {
        kernels_.ordered_mean(slice.mixed_rows(), plan, segment.out + slice.byte_offset());
      });
    }
    return {};
  }

  Result<std::unique_ptr<Moments>> NewMoments(std::span<MomentState* const> states) override {
    return std::make_unique<CpuMoments>(kernels_, states);
  }

 private:
  Kernels kernels_ = cpu::BestKernels();
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend() { return std::make_unique<CpuBackend>(); }

Status UseInstructionSet(std::string_view name) {
  std::vector<std::string_view> names;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    names.emplace_back(hwy::TargetName(target));
    if (names.back() != name) continue;
    hwy::DisableTargets(target - 1);  // A better instruction set has a lower bit.
    return {};
  }
  return Fail("'{}' is not among this processor's instruction sets: {}", name,
              fmt::join(names, ", "));
}

}  // namespace fedagg
