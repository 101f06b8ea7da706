#include "core/backend/cpu/cpu_backend.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/parallel_reduce.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>

#include "core/backend/cpu/kernels.h"
#include "core/backend/cpu/merge_plan.h"
#include "core/base/buffer.h"
#include "core/base/text.h"

namespace fedagg {
namespace {

// A task's share of the columns starts at a multiple of this, so threads share no cache line.
constexpr size_t kStripColumns = 1024;
// Less work than this is not worth waking a thread for.
constexpr size_t kValuesPerTask = size_t{1} << 18;

using Strips = tbb::blocked_range<size_t>;

Strips StripsOf(size_t rows, size_t columns, size_t most_tasks) {
  const size_t strips = CeilDiv(columns, kStripColumns);
  const size_t worthwhile = CeilDiv(kValuesPerTask, std::max<size_t>(rows, 1) * kStripColumns);
  return {0, strips, std::max(worthwhile, strips / most_tasks)};
}

// Some strips of some rows.
class Share {
 public:
  Share(const Rows& whole, const Strips& strips)
      : dtype_(whole.dtype),
        begin_(strips.begin() * kStripColumns),
        columns_(std::min(strips.end() * kStripColumns, whole.columns) - begin_) {
    for (const std::byte* row : whole.data) data_.push_back(row + byte_offset());
  }

  Rows rows() const { return {dtype_, data_, columns_}; }
  size_t begin() const { return begin_; }
  size_t columns() const { return columns_; }
  size_t byte_offset() const { return begin_ * SizeOf(dtype_); }

 private:
  DType dtype_;
  size_t begin_;
  size_t columns_;
  std::vector<const std::byte*> data_;
};

template <typename Work>
void ForEachShare(const Rows& rows, Work work) {
  tbb::parallel_for(StripsOf(rows.count(), rows.columns, 4096),
                    [&](const Strips& strips) { work(Share(rows, strips)); });
}

// The body of a reduction whose shape depends on the input alone, and so do its last bits.
struct DistanceReduction {
  explicit DistanceReduction(const Rows& all) : rows(all), sums(all.count()) {}
  DistanceReduction(DistanceReduction& other, tbb::split) : DistanceReduction(other.rows) {}

  void operator()(const Strips& strips) { cpu::Distances(Share(rows, strips).rows(), sums); }
  void join(const DistanceReduction& other) { sums.Add(other.sums); }

  Rows rows;
  DistanceMatrix sums;
};

class CpuRunningSum final : public RunningSum {
 public:
  CpuRunningSum(DType dtype, Buffer sums) : dtype_(dtype), sums_(std::move(sums)) {}

  Status Add(const std::byte* row, double weight) override {
    if (weight == 0) return {};
    const bool stale = std::exchange(stale_, false);
    ForEachShare({dtype_, {&row, 1}, sums().size()}, [&](const Share& share) {
      const auto part = sums().subspan(share.begin(), share.columns());
      if (stale) std::ranges::fill(part, 0.0);
      cpu::Accumulate(share.rows(), {&weight, 1}, part.data());
    });
    return {};
  }

  Status Read(double divisor, std::byte* out) override {
    if (std::exchange(stale_, false)) std::ranges::fill(sums(), 0.0);
    ForEachShare({dtype_, {}, sums().size()}, [&](const Share& share) {
      cpu::Divide(sums().subspan(share.begin(), share.columns()), divisor, dtype_,
                  out + share.byte_offset());
    });
    return {};
  }

  void Reset() override { stale_ = true; }

 private:
  std::span<double> sums() { return sums_.as<double>(); }

  DType dtype_;
  Buffer sums_;
  bool stale_ = true;  // The sum is zero, whatever the memory holds.
};

class CpuBackend final : public Backend {
 public:
  std::string_view name() const override { return "cpu"; }

  std::string Describe() const override {
    return fmt::format("{}, {}", cpu::InstructionSet(),
                       Counted(tbb::this_task_arena::max_concurrency(), "thread"));
  }

  Status Combine(const Rows& rows, std::span<const double> weights, double divisor,
                 std::byte* out) override {
    const WeightedRows used(rows, weights);
    ForEachShare({rows.dtype, used.data, rows.columns}, [&](const Share& share) {
      cpu::Combine(share.rows(), used.weights, divisor, out + share.byte_offset());
    });
    return {};
  }

  Result<std::unique_ptr<RunningSum>> NewRunningSum(DType dtype, size_t columns) override {
    Buffer sums = FEDAGG_TRY(Buffer::Allocate(columns * sizeof(double)));
    return std::make_unique<CpuRunningSum>(dtype, std::move(sums));
  }

  Status Distances(const Rows& rows, DistanceMatrix& sums) override {
    FEDAGG_CHECK(sums.size() == rows.count());
    DistanceReduction reduction(rows);
    tbb::parallel_deterministic_reduce(StripsOf(rows.count(), rows.columns, 128), reduction);
    sums.Add(reduction.sums);
    return {};
  }

  Status OrderedMean(const Rows& rows, RankWindow window, std::byte* out) override {
    FEDAGG_CHECK(window.count > 0 && window.first + window.count <= rows.count());
    const std::vector<Comparator> merges = cpu::PlanMerges(rows.count(), window);
    ForEachShare(rows, [&](const Share& share) {
      cpu::OrderedMean(share.rows(), window, merges, out + share.byte_offset());
    });
    return {};
  }
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend() { return std::make_unique<CpuBackend>(); }

}  // namespace fedagg
