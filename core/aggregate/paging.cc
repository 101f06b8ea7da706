#include "core/aggregate/paging.h"

#include <algorithm>
#include <array>
#include <vector>

namespace fedagg {
namespace {

constexpr size_t kColumnStep = 4096;
// A running sum reads few rows at a time, so a small window costs no speed. Its result does not
// depend on the window.
constexpr size_t kMaxSumWindowBytes = size_t{4} << 20;

size_t ColumnsIn(size_t window_bytes, size_t rows, DType dtype) {
  return std::max<size_t>(window_bytes / (rows * SizeOf(dtype)) / kColumnStep, 1) * kColumnStep;
}

// A running sum that is split into parts. Spilled rows are evicted after each part is added.
class PagedSum final : public RunningSum {
 public:
  // The sum of some consecutive arrays, starting at the same offset in each array.
  struct Part {
    template <typename Byte>
    std::vector<Byte*> Of(std::span<Byte* const> all) const {
      std::vector<Byte*> starts;
      for (Byte* const start : all.subspan(first_array, arrays)) starts.push_back(start + offset);
      return starts;
    }

    std::unique_ptr<RunningSum> sum;
    size_t first_array;
    size_t arrays;
    size_t offset;  // In bytes.
    size_t first_column;
  };

  PagedSum(std::vector<Part> parts, const UpdateStore& store)
      : parts_(std::move(parts)), store_(store) {}

  Status AddAll(std::span<const Addend> models) override {
    std::vector<std::vector<const std::byte*>> rows(models.size());
    std::vector<Addend> addends(models.size());
    for (const Part& part : parts_) {
      for (size_t i = 0; i < models.size(); ++i) {
        rows[i] = part.Of(models[i].rows);
        addends[i] = {rows[i], models[i].weight};
      }
      FEDAGG_TRY(part.sum->AddAll(addends));
      store_.Evict();
    }
    return {};
  }

  Status Read(double divisor, std::span<std::byte* const> outs) override {
    for (const Part& part : parts_) FEDAGG_TRY(part.sum->Read(divisor, part.Of(outs)));
    return {};
  }

  Status VisitUnrounded(const UnroundedVisitor& visit) override {
    for (const Part& part : parts_) {
      FEDAGG_TRY(part.sum->VisitUnrounded([&](size_t array, size_t first, std::span<double> sums) {
        return visit(part.first_array + array, part.first_column + first, sums);
      }));
    }
    return {};
  }

  void Reset() override {
    for (const Part& part : parts_) part.sum->Reset();
  }

 private:
  std::vector<Part> parts_;
  const UpdateStore& store_;
};

class PagedBackend final : public Backend {
 public:
  PagedBackend(Backend& inner, std::shared_ptr<const UpdateStore> store, Paging paging)
      : inner_(&inner), store_(std::move(store)), paging_(paging) {}

  std::string_view name() const override { return inner_->name(); }
  std::string Describe() const override { return inner_->Describe(); }
  Accelerator* accelerator() override { return inner_->accelerator(); }

  Status Combine(RowSegments segments, std::span<const double> weights, double divisor) override {
    return InWindows(segments,
                     [&](RowSegments part) { return inner_->Combine(part, weights, divisor); });
  }

  Result<std::unique_ptr<RunningSum>> NewRunningSum(std::span<const ArrayType> arrays) override {
    std::vector<PagedSum::Part> parts;
    if (accelerator() != nullptr) {
      // A sum on a GPU is not split, because it must be divided among the devices in the same way
      // as the mirror of the result.
      parts.push_back({FEDAGG_TRY(inner_->NewRunningSum(arrays)), 0, arrays.size(), 0, 0});
      return std::make_unique<PagedSum>(std::move(parts), *store_);
    }
    for (size_t i = 0; i < arrays.size(); ++i) {
      const auto [dtype, columns] = arrays[i];
      const size_t step = ColumnsIn(std::min(paging_.window_bytes, kMaxSumWindowBytes), 1, dtype);
      for (size_t done = 0; done < columns; done += step) {
        const ArrayType window{dtype, std::min(step, columns - done)};
        parts.push_back(
            {FEDAGG_TRY(inner_->NewRunningSum({&window, 1})), i, 1, done * SizeOf(dtype), done});
      }
    }
    return std::make_unique<PagedSum>(std::move(parts), *store_);
  }

  Status Gram(RowSegments segments, const Mixing* mixing, SymmetricMatrix& sums) override {
    return InWindows(segments, [&](RowSegments part) { return inner_->Gram(part, mixing, sums); });
  }

  Status Norms(RowSegments segments, const Mixing* mixing, std::span<double> sums) override {
    return InWindows(segments, [&](RowSegments part) { return inner_->Norms(part, mixing, sums); });
  }

  Status OrderedMean(RowSegments segments, const Mixing* mixing, Window window) override {
    return InWindows(segments,
                     [&](RowSegments part) { return inner_->OrderedMean(part, mixing, window); });
  }

  Result<std::unique_ptr<Moments>> NewMoments(std::span<MomentState* const> states) override {
    return inner_->NewMoments(states);
  }

  Status ReadOnHost(const Rows& rows, const HostWork& work) override {
    return InWindows(rows, [&](const Rows& part, size_t offset) {
      work(part, offset);
      return Status();
    });
  }

 private:
  bool IsPaging() const { return paging_.always || store_->uploads_spilled() > 0; }

  // Calls `work` with each window as one segment. Without paging, calls it once with all segments.
  template <typename Work>
  Status InWindows(RowSegments segments, Work work) {
    if (!IsPaging()) return work(segments);
    for (const RowSegment& segment : segments) {
      FEDAGG_TRY(InWindows(segment.rows, [&](const Rows& part, size_t offset) {
        std::byte* const out = segment.out != nullptr ? segment.out + offset : nullptr;
        return work(std::array{RowSegment{part, out}});
      }));
    }
    return {};
  }

  // Calls `work` with each window and the window's offset in bytes.
  template <typename Work>
  Status InWindows(const Rows& rows, Work work) {
    if (!IsPaging()) return work(rows, 0);
    const size_t step = ColumnsIn(paging_.window_bytes, rows.count(), rows.dtype);
    std::vector<const std::byte*> starts(rows.count());
    for (size_t done = 0; done < rows.columns; done += step) {
      const size_t offset = done * SizeOf(rows.dtype);
      const size_t columns = std::min(step, rows.columns - done);
      std::vector<Buffer> views;
      for (size_t i = 0; i < starts.size(); ++i) {
        if (rows.data[i] == nullptr) continue;  // A null row has a weight of zero.
        starts[i] = rows.data[i] + offset;
        auto view = FEDAGG_TRY(store_->ViewIfSpilled({starts[i], columns * SizeOf(rows.dtype)}));
        if (view) starts[i] = views.emplace_back(*std::move(view)).bytes().data();
      }
      FEDAGG_TRY(work({rows.dtype, starts, columns}, offset));
      store_->Evict();
    }
    return {};
  }

  Backend* inner_;
  std::shared_ptr<const UpdateStore> store_;
  Paging paging_;
};

}  // namespace

std::unique_ptr<Backend> Paged(Backend& backend, std::shared_ptr<const UpdateStore> store,
                               Paging paging) {
  return std::make_unique<PagedBackend>(backend, std::move(store), paging);
}

}  // namespace fedagg
