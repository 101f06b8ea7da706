#include "core/aggregate/privacy/noised_model.h"

#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/aggregate/privacy/gaussian_noise.h"
#include "core/update/convert_kernel.h"

namespace fedagg {
namespace {

// The most columns that go to the back end in one call, and that one thread takes at a time.
constexpr size_t kWindowColumns = size_t{1} << 19;
constexpr size_t kStripColumns = size_t{1} << 13;

// Goes through the back end, because the source or the output may be on a device.
Status CopyFloats(Backend& backend, DType dtype, const std::byte* from, size_t columns,
                  std::byte* out) {
  return backend.Combine({dtype, {&from, 1}, columns}, std::array{1.0}, 1, out);
}

Status KeepReference(Backend& backend, const Block& block) {
  const auto [dtype, rows, columns] = block.rows;
  const std::vector<std::byte> zeros(block.reference == nullptr ? columns * SizeOf(dtype) : 0);
  const std::byte* const from = block.reference != nullptr ? block.reference : zeros.data();
  if (IsFloat(dtype)) return CopyFloats(backend, dtype, from, columns, block.out);
  std::copy_n(from, columns * SizeOf(dtype), block.out);
  return {};
}

// Writes the noised values of the trained blocks, one window at a time.
class NoisedWriter {
 public:
  NoisedWriter(Backend& backend, std::vector<Block> trained, double deviation)
      : backend_(backend), trained_(std::move(trained)), noise_(deviation) {
    for (uint64_t start = 0; const Block& block : trained_) {
      starts_.push_back(std::exchange(start, start + block.rows.columns));
    }
  }

  Status Write(size_t block, size_t first, std::span<double> step) {
    for (size_t done = 0; done < step.size(); done += kWindowColumns) {
      const size_t count = std::min(kWindowColumns, step.size() - done);
      FEDAGG_TRY(WriteWindow(block, first + done, step.subspan(done, count)));
    }
    return {};
  }

 private:
  Status WriteWindow(size_t index, size_t first, std::span<double> step) {
    const Block& block = trained_[index];
    const DType dtype = block.rows.dtype;
    const size_t offset = first * SizeOf(dtype);
    if (block.reference != nullptr) {
      values_.resize(step.size() * SizeOf(dtype));
      FEDAGG_TRY(
          CopyFloats(backend_, dtype, block.reference + offset, step.size(), values_.data()));
    } else {
      values_.assign(step.size() * SizeOf(dtype), std::byte{0});
    }
    tbb::parallel_for(size_t{0}, step.size(), kStripColumns, [&](size_t begin) {
      const std::span<double> strip =
          step.subspan(begin, std::min(kStripColumns, step.size() - begin));
      noise_.AddTo(starts_[index] + first + begin, strip);
      AddStep(strip, dtype, &values_[begin * SizeOf(dtype)]);
    });
    return CopyFloats(backend_, dtype, values_.data(), step.size(), block.out + offset);
  }

  // A value that overflows becomes infinite, which the round's check of its result reports.
  static void AddStep(std::span<const double> step, DType dtype, std::byte* values) {
    std::array<double, kStripColumns> wide;
    std::byte* const wide_bytes = std::as_writable_bytes(std::span(wide)).data();
    cpu::Convert(dtype, values, step.size(), DType::kF64, wide_bytes);
    for (size_t i = 0; i < step.size(); ++i) wide[i] += step[i];
    cpu::Convert(DType::kF64, wide_bytes, step.size(), dtype, values);
  }

  Backend& backend_;
  const std::vector<Block> trained_;
  std::vector<uint64_t> starts_;  // The number of each block's first column in the whole model.
  const GaussianNoise noise_;
  std::vector<std::byte> values_;  // A window of the reference, and then of the result.
};

}  // namespace

Status WriteNoisedModel(Backend& backend, std::span<const Block> blocks, const StepSource& step,
                        double deviation) {
  for (const Block& block : blocks) {
    if (!block.IsTrained()) FEDAGG_TRY(KeepReference(backend, block));
  }
  NoisedWriter writer(backend, TrainedBlocks(blocks), deviation);
  return step(std::bind_front(&NoisedWriter::Write, &writer));
}

}  // namespace fedagg
