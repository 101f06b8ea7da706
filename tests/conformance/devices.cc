// Rows that stay on a device, against the same back end's answers for rows that stream.

#include <cmath>

#include "core/backend/cpu/cpu_backend.h"
#include "core/backend/self_check.h"
#include "tests/conformance/conformance.h"

namespace fedagg {
namespace {

// Once a row is on the device the host's is spoiled, so that reading it would show.
std::vector<std::unique_ptr<Mirror>> Move(Accelerator& gpu, const Rows& rows, size_t step) {
  std::vector<std::unique_ptr<Mirror>> mirrors;
  for (size_t i = 0; i < rows.count() && rows.columns > 0; i += step) {
    const std::span row(const_cast<std::byte*>(rows.data[i]), rows.columns * SizeOf(rows.dtype));
    mirrors.push_back(*gpu.NewMirror(rows.dtype, row));
    EXPECT_THAT(mirrors.back()->Upload(), IsOk());
    std::ranges::fill(row, std::byte{0xFF});
  }
  return mirrors;
}

struct Answers {
  Matrix rows;
  Values sums;
};

// For the columns from `first` on.
Answers AskEverything(Backend& backend, const Rows& whole, size_t first, bool mirror_output) {
  const size_t offset = first * SizeOf(whole.dtype);
  std::vector<const std::byte*> data;
  for (const std::byte* row : whole.data) data.push_back(row + offset);
  const Rows rows{whole.dtype, data, whole.columns - first};
  const size_t n = rows.count();

  Answers answers;
  const auto write = [&](auto primitive) {
    Output out(rows.dtype, whole.columns);
    const Bytes bytes(out.data(), whole.columns * SizeOf(rows.dtype));
    const auto mirror =
        mirror_output ? *backend.accelerator()->NewMirror(rows.dtype, bytes) : nullptr;
    EXPECT_THAT(mirror != nullptr ? mirror->Upload() : Status(), IsOk());
    EXPECT_THAT(primitive(out.data() + offset), IsOk());
    EXPECT_THAT(mirror != nullptr ? mirror->Download(out.data()) : Status(), IsOk());
    const Values values = out.values();
    answers.rows.emplace_back(values.begin() + static_cast<ptrdiff_t>(first), values.end());
  };
  const Mixing mixing{{{{0, 0.5}, {n - 1, 0.25}}, {{n / 2, 1}}}, {0, 1, 0}};
  write([&](std::byte* out) { return backend.Combine(rows, Values(n, 3), 7, out); });
  write([&](std::byte* out) { return backend.OrderedMean(rows, Window::Median(n), out); });
  write([&](std::byte* out) {
    return backend.OrderedMean({rows, &mixing}, Window::Trimmed(3, 0), out);
  });

  SymmetricMatrix gram(n - 1);
  answers.sums.resize(n - 1);
  EXPECT_THAT(backend.Gram(rows, gram), IsOk());
  EXPECT_THAT(backend.Norms(rows, answers.sums), IsOk());
  for (size_t i = 0; i < gram.size(); ++i) answers.sums.push_back(gram(i, i / 2));
  return answers;
}

TEST_P(OnDevices, MirroredRowsGiveWhatStreamedOnesDo) {
  ForEachCase(random, [&](DType dtype, const Matrix& matrix) {
    backend->accelerator()->ReleaseSpareMemory();
    const EncodedRows encoded(dtype, matrix);
    const Rows rows = encoded.rows();
    const size_t first = random.Below(2) * rows.columns / 3;  // Seldom aligned, if it is not zero.
    const Answers streamed = AskEverything(*backend, rows, first, false);
    const auto mirrors = Move(*backend->accelerator(), rows, 1 + random.Below(2));
    const Answers mirrored = AskEverything(*backend, rows, first, random.Below(2) == 0);
    EXPECT_EQ(mirrored.rows, streamed.rows);
    const double rounding = 1e-12 * static_cast<double>(rows.columns);
    EXPECT_THAT(mirrored.sums, testing::Pointwise(testing::DoubleNear(rounding), streamed.sums));
  });
}

TEST_P(OnDevices, ARowHasOneMirrorAtATime) {
  const std::vector<float> row(100);
  const Bytes bytes = std::as_bytes(std::span(row));
  Accelerator& gpu = *backend->accelerator();
  auto middle = *gpu.NewMirror(DType::kF32, bytes.subspan(100, 100));
  ASSERT_NE(middle, nullptr);
  EXPECT_EQ(*gpu.NewMirror(DType::kF32, bytes), nullptr);
  EXPECT_EQ(*gpu.NewMirror(DType::kF32, bytes.subspan(196)), nullptr);
  EXPECT_NE(*gpu.NewMirror(DType::kF32, bytes.first(100)), nullptr);
  EXPECT_NE(*gpu.NewMirror(DType::kF32, bytes.subspan(200)), nullptr);
  middle.reset();
  EXPECT_NE(*gpu.NewMirror(DType::kF32, bytes), nullptr);
}

TEST_P(OnDevices, TheFirstValueThatIsNotFiniteIsFound) {
  for (const DType dtype : kFloatTypes) {
    Values values = RandomMatrix(dtype, 1, 9001, random).front();
    const auto find = [&] {
      const EncodedRows encoded(dtype, {values});
      const auto mirrors = random.Below(2) == 0 ? Move(*backend->accelerator(), encoded.rows(), 1)
                                                : std::vector<std::unique_ptr<Mirror>>();
      const auto found = *backend->accelerator()->FindNotFinite(
          dtype, {encoded.rows().data[0], values.size() * SizeOf(dtype)});
      return found ? found->AsError().message : "none";
    };
    EXPECT_EQ(find(), "none");
    values[9000] = -HUGE_VAL;
    EXPECT_EQ(find(), "element 9000 is infinite");
    values[4400] = values[2100] = std::nan("");
    EXPECT_EQ(find(), "element 2100 is NaN");
  }
}

TEST_P(OnDevices, TheSelfCheckPasses) {
  EXPECT_THAT(CheckAgainst(*MakeCpuBackend(), *backend), IsOk());
}

}  // namespace
}  // namespace fedagg
