#include "core/backend/self_check.h"

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "core/backend/cpu/kernels.h"
#include "core/backend/registration.h"
#include "core/math/random.h"

namespace fedagg {
namespace {

// With this many columns, each of 16 devices gets some.
constexpr size_t kColumns = 1021;

// Rows of integers from 1 to 32. Their sums are exact in any order, and a mean is rounded only
// once. So all correct back ends give the same bits.
class Sample {
 public:
  // `values` must be large enough for the rows, and must outlive the sample.
  Sample(DType dtype, size_t count, std::span<std::byte> values) : dtype_(dtype) {
    FEDAGG_CHECK(count * row_bytes() <= values.size());
    Random random(count);
    std::vector<double> numbers(count * kColumns);
    for (double& number : numbers) number = static_cast<double>(1 + random.Below(32));
    cpu::BestKernels().divide(numbers, 1, dtype, values.data());
    for (size_t i = 0; i < count; ++i) rows_.push_back(&values[i * row_bytes()]);
  }

  Rows rows() const { return {dtype_, rows_, kColumns}; }
  size_t row_bytes() const { return kColumns * SizeOf(dtype_); }

 private:
  DType dtype_;
  std::vector<const std::byte*> rows_;
};

// A primitive's result: a row, or numbers.
struct Output {
  bool operator==(const Output&) const = default;

  std::vector<std::byte> row;
  std::vector<double> numbers;
};

Status WeightedSum(Backend& backend, const Rows& rows, Output& output) {
  return backend.Combine(rows, std::vector<double>(rows.count(), 3), 1024, output.row.data());
}

// Writes the result to a mirror and downloads it, as the server does for the next model.
Status MirroredSum(Backend& backend, const Rows& rows, Output& output) {
  std::unique_ptr<Mirror> out;
  if (Accelerator* accelerator = backend.accelerator()) {
    out = FEDAGG_TRY(accelerator->NewMirror(rows.dtype, output.row));
  }
  FEDAGG_TRY(WeightedSum(backend, rows, output));
  return out != nullptr ? out->Download(output.row.data()) : Status();
}

Status RunningSumOfTwo(Backend& backend, const Rows& rows, Output& output) {
  const auto sum =
      FEDAGG_TRY(backend.NewRunningSum(std::array{ArrayType{rows.dtype, rows.columns}}));
  for (const std::byte* row : rows.data.first(2)) FEDAGG_TRY(sum->Add({&row, 1}, 3));
  return sum->Read(4, std::array{output.row.data()});
}

Status Median(Backend& backend, const Rows& rows, Output& output) {
  return backend.OrderedMean(rows, Window::Median(rows.count()), output.row.data());
}

Status GramMatrix(Backend& backend, const Rows& rows, Output& output) {
  SymmetricMatrix gram(rows.count() - 1);
  FEDAGG_TRY(backend.Gram(rows, gram));
  output.numbers.assign(gram.row(0), gram.row(gram.size() - 1) + gram.size());
  return {};
}

Status MixedNorms(Backend& backend, const Rows& rows, Output& output) {
  const Mixing mixing{{{{0, 0.5}, {1, 0.5}}, {{2, 1}}}, {0, 1}};
  output.numbers = {0};
  return backend.Norms({rows, &mixing}, output.numbers);
}

Status OptimizerStep(Backend& backend, const Rows& rows, Output& output) {
  MomentState state = FEDAGG_TRY(MomentState::Allocate(rows.dtype, rows.columns));
  const auto moments = FEDAGG_TRY(backend.NewMoments(std::array{&state}));
  std::copy_n(rows.data[1], output.row.size(), output.row.begin());
  return moments->Step({StepKind::kMomentum, 0.5, 0.5}, rows.data.first(1),
                       std::array{output.row.data()});
}

struct TestCase {
  std::string_view name;
  Status (*run)(Backend&, const Rows&, Output&);
  size_t rows;
};

// For each of these row counts, a GPU uses a different kernel or divides the work differently.
constexpr auto kTestCases = std::to_array<TestCase>({{"weighted sum", WeightedSum, 9},
                                                     {"mirrored sum", MirroredSum, 2},
                                                     {"running sum", RunningSumOfTwo, 2},
                                                     {"median", Median, 5},
                                                     {"median", Median, 10},
                                                     {"median", Median, 32},
                                                     {"median", Median, 33},
                                                     {"median", Median, 65},
                                                     {"median", Median, 130},
                                                     {"products", GramMatrix, 12},
                                                     {"products", GramMatrix, 35},
                                                     {"products", GramMatrix, 130},
                                                     {"lengths", MixedNorms, 3},
                                                     {"optimizer's step", OptimizerStep, 2}});

// Mirrors rows 0, 2, 4 and 6, so that the test covers both mirrored and streamed rows.
Result<Output> RunTestCase(Backend& backend, const TestCase& test_case, const Sample& sample) {
  const Rows rows = sample.rows();
  std::vector<std::unique_ptr<Mirror>> mirrors;
  for (size_t i = 0; backend.accelerator() != nullptr && i < std::min<size_t>(rows.count(), 8);
       i += 2) {
    mirrors.push_back(FEDAGG_TRY(
        backend.accelerator()->NewMirror(rows.dtype, {rows.data[i], sample.row_bytes()})));
    if (mirrors.back() != nullptr) FEDAGG_TRY(mirrors.back()->Upload());
  }
  Output output{std::vector<std::byte>(sample.row_bytes())};
  FEDAGG_TRY(test_case.run(backend, rows, output));
  return output;
}

Status CheckSearch(Accelerator& accelerator, DType dtype) {
  constexpr size_t kFirst = 700;
  std::vector<double> numbers(kColumns, 1);
  numbers[kFirst] = std::numeric_limits<double>::quiet_NaN();
  numbers.back() = std::numeric_limits<double>::infinity();
  std::vector<std::byte> row(kColumns * SizeOf(dtype));
  cpu::BestKernels().divide(numbers, 1, dtype, row.data());

  const std::byte* const start = row.data();
  const RowSegment finite{{dtype, {&start, 1}, kFirst}};
  const RowSegment whole{{dtype, {&start, 1}, kColumns}};
  const auto none = FEDAGG_TRY(accelerator.FindNotFinite(std::array{finite}));
  const auto found = FEDAGG_TRY(accelerator.FindNotFinite(std::array{finite, whole}));
  if (!none && found && found->segment == 1 && found->value.element == kFirst &&
      found->value.is_nan) {
    return {};
  }
  return Fail("the search for a NaN in {} is wrong", NameOf(dtype));
}

}  // namespace

Status CheckAgainst(Backend& reference, Backend& candidate) {
  // Float32 rows are in registered memory. Rows of the other dtypes are in pageable memory.
  constexpr size_t kSampleBytes = size_t{2} << 20;
  Buffer registered = FEDAGG_TRY(Buffer::Allocate(kSampleBytes));
  Buffer pageable = FEDAGG_TRY(Buffer::Allocate(kSampleBytes));
  RegisterIfPossible(candidate, registered);
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16, DType::kF64}) {
    Buffer& memory = dtype == DType::kF32 ? registered : pageable;
    for (const TestCase& test_case : kTestCases) {
      const Sample sample(dtype, test_case.rows, memory.bytes());
      const Output expected = FEDAGG_TRY(RunTestCase(reference, test_case, sample));
      if (FEDAGG_TRY(RunTestCase(candidate, test_case, sample)) != expected) {
        return Fail("{} and {} differ in the {} of {} rows of {}", candidate.name(),
                    reference.name(), test_case.name, test_case.rows, NameOf(dtype));
      }
    }
    if (candidate.accelerator() != nullptr)
      FEDAGG_TRY(CheckSearch(*candidate.accelerator(), dtype));
  }
  if (candidate.accelerator() != nullptr) candidate.accelerator()->ReleaseSpareMemory();
  return {};
}

}  // namespace fedagg
