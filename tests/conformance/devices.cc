// Compares a back end's results for rows that stay on a device with its results for streamed rows.

#include <cmath>

#include "core/backend/cpu/cpu_backend.h"
#include "core/backend/self_check.h"
#include "tests/conformance/conformance.h"

namespace fedagg {
namespace {

// Mirrors every `step`-th row, and then overwrites the host's copy, so that reading it fails a
// test.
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

struct PrimitiveResults {
  Matrix rows;
  Values sums;
};

// Runs the primitives on the columns from `first` to the end.
PrimitiveResults RunAllPrimitives(Backend& backend, const Rows& whole, size_t first,
                                  bool mirror_output) {
  const size_t offset = first * SizeOf(whole.dtype);
  std::vector<const std::byte*> data;
  for (const std::byte* row : whole.data) data.push_back(row + offset);
  const Rows rows{whole.dtype, data, whole.columns - first};
  const size_t n = rows.count();

  PrimitiveResults results;
  const auto write = [&](auto primitive) {
    Output out(rows.dtype, whole.columns);
    const Bytes bytes(out.data(), whole.columns * SizeOf(rows.dtype));
    const auto mirror =
        mirror_output ? *backend.accelerator()->NewMirror(rows.dtype, bytes) : nullptr;
    EXPECT_THAT(mirror != nullptr ? mirror->Upload() : Status(), IsOk());
    EXPECT_THAT(primitive(out.data() + offset), IsOk());
    EXPECT_THAT(mirror != nullptr ? mirror->Download(out.data()) : Status(), IsOk());
    const Values values = out.values();
    results.rows.emplace_back(values.begin() + static_cast<ptrdiff_t>(first), values.end());
  };
  const Mixing mixing{{{{0, 0.5}, {n - 1, 0.25}}, {{n / 2, 1}}}, {0, 1, 0}};
  write([&](std::byte* out) { return backend.Combine(rows, Values(n, 3), 7, out); });
  write([&](std::byte* out) { return backend.OrderedMean(rows, Window::Median(n), out); });
  write([&](std::byte* out) {
    return backend.OrderedMean({rows, &mixing}, Window::Trimmed(3, 0), out);
  });

  SymmetricMatrix gram(n - 1);
  results.sums.resize(n - 1);
  EXPECT_THAT(backend.Gram(rows, gram), IsOk());
  EXPECT_THAT(backend.Norms(rows, results.sums), IsOk());
  for (size_t i = 0; i < gram.size(); ++i) results.sums.push_back(gram(i, i / 2));
  return results;
}

TEST_P(OnDevices, MirroredRowsGiveWhatStreamedOnesDo) {
  ForEachCase(random, [&](DType dtype, const Matrix& matrix) {
    backend->accelerator()->ReleaseSpareMemory();
    const EncodedRows encoded(dtype, matrix);
    const Rows rows = encoded.rows();
    const size_t first = random.Below(2) * rows.columns / 3;  // Zero, or probably unaligned.
    const PrimitiveResults streamed = RunAllPrimitives(*backend, rows, first, false);
    const auto mirrors = Move(*backend->accelerator(), rows, 1 + random.Below(2));
    const PrimitiveResults mirrored = RunAllPrimitives(*backend, rows, first, random.Below(2) == 0);
    EXPECT_EQ(mirrored.rows, streamed.rows);
    // A device sums runs of columns in float32, starting at its first column. For a part of a
    // mirror, the runs start at other columns than when the same columns are streamed.
    const bool same_runs = first == 0 || backend->Describe().find("joined") == std::string::npos;
    const double rounding = (same_runs ? 1e-12 : 1e-6) * static_cast<double>(rows.columns);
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
      const auto found = *FindNotFinite(*backend, encoded.rows());
      return found ? found->value.AsError().message : "none";
    };
    EXPECT_EQ(find(), "none");
    values[9000] = -HUGE_VAL;
    EXPECT_EQ(find(), "element 9000 is infinite");
    values[4400] = values[2100] = std::nan("");
    EXPECT_EQ(find(), "element 2100 is NaN");
  }
}

TEST_P(OnDevices, EveryKernelThatWritesReportsAValueThatIsNotFinite) {
  constexpr size_t kColumns = 77;
  Accelerator& gpu = *backend->accelerator();
  for (const DType dtype : kFloatTypes) {
    for (const size_t bad_index : {size_t{3}, kColumns - 1, kColumns}) {
      Matrix matrix = RandomMatrix(dtype, 130, kColumns, random);
      if (bad_index < kColumns) matrix[0][bad_index] = -HUGE_VAL;
      const EncodedRows encoded(dtype, matrix);
      const Rows many = encoded.rows();
      const Rows few{dtype, many.data.first(3), kColumns};
      Output out(dtype, kColumns);
      const auto expect_reported = [&](const Status& status) {
        EXPECT_THAT(status, IsOk());
        EXPECT_EQ(gpu.TakeWroteNotFinite(), bad_index < kColumns)
            << NameOf(dtype) << " " << bad_index;
        EXPECT_FALSE(gpu.TakeWroteNotFinite());
      };
      expect_reported(backend->Combine(few, Values(3, 1), 3, out.data()));
      expect_reported(backend->OrderedMean(few, Window::Median(3), out.data()));
      expect_reported(backend->OrderedMean(few, Window::Trimmed(3, 0), out.data()));
      expect_reported(backend->OrderedMean(many, Window::Median(130), out.data()));
      const auto sum = *NewSum(*backend, dtype, kColumns);
      ASSERT_THAT(sum->Add(std::array{few.data[0]}, 1), IsOk());
      expect_reported(sum->Read(1, std::array{out.data()}));
      MomentState state = *MomentState::Allocate(dtype, kColumns);
      expect_reported((*backend->NewMoments(std::array{&state}))
                          ->Step({StepKind::kMomentum, 0.5, 0.5}, std::array{few.data[1]},
                                 std::array{out.data()}));
    }
    // Finite values whose sum is too large for the dtype.
    const EncodedRows largest(dtype, Matrix(2, Values(kColumns, LargestOf(dtype))));
    ASSERT_THAT(backend->Combine(largest.rows(), Values(2, 1), 1, Output(dtype, kColumns).data()),
                IsOk());
    EXPECT_TRUE(gpu.TakeWroteNotFinite());
  }
}

TEST_P(OnDevices, ProductsOfTinyDifferencesKeepTheirDigits) {
  for (const DType dtype : {DType::kBF16, DType::kF32}) {
    for (const double tiny : {0x1p-70, 0x1p-100}) {
      const EncodedRows encoded(dtype, {{3 * tiny, tiny}, {1, 1}, {0, 0}, {0, 0}});
      SymmetricMatrix gram(3);
      ASSERT_THAT(backend->Gram(encoded.rows(), gram), IsOk());
      EXPECT_THAT((Values{gram(0, 0), gram(1, 0), gram(2, 2)}),
                  testing::ElementsAre(10 * tiny * tiny, 4 * tiny, 0));
    }
  }
}

TEST_P(OnDevices, ItWorksAgainAfterItWasClosed) {
  const std::string description = backend->Describe();
  const Buffer buffer = *Buffer::Allocate(size_t{2} << 20);
  for (int twice = 0; twice < 2; ++twice) {
    EXPECT_TRUE(*backend->accelerator()->Register(buffer));
    backend->accelerator()->Close();
    EXPECT_EQ(backend->Describe(), description);
    ASSERT_THAT(backend->accelerator()->Reopen(), IsOk());
    EXPECT_EQ(backend->Describe(), description);  // NCCL is running again, if it was before.
    SymmetricMatrix gram(1);
    ASSERT_THAT(
        backend->Gram(EncodedRows(DType::kF32, {Values(200, 3), Values(200, 1)}).rows(), gram),
        IsOk());
    EXPECT_EQ(gram(0, 0), 800);
  }
}

TEST_P(OnDevices, TheSelfCheckPasses) {
  EXPECT_THAT(CheckAgainst(*MakeCpuBackend(), *backend), IsOk());
}

}  // namespace
}  // namespace fedagg
