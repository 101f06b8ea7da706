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

// Enough for each of sixteen devices to have some.
constexpr size_t kColumns = 1021;

// Rows of whole numbers from 1 to 32. Their sums are exact, in whatever order they are taken, and
// so is a mean's single rounding.
class Sample {
 public:
  // `values` has room for the rows, and must outlive the sample.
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
struct Answer {
  bool operator==(const Answer&) const = default;

  std::vector<std::byte> row;
  std::vector<double> numbers;
};

Status WeightedSum(Backend& backend, const Rows& rows, Answer& answer) {
  return backend.Combine(rows, std::vector<double>(rows.count(), 3), 1024, answer.row.data());
}

// As the server's next model is made.
Status MirroredSum(Backend& backend, const Rows& rows, Answer& answer) {
  std::unique_ptr<Mirror> out;
  if (Accelerator* accelerator = backend.accelerator()) {
    out = FEDAGG_TRY(accelerator->NewMirror(rows.dtype, answer.row));
  }
  FEDAGG_TRY(WeightedSum(backend, rows, answer));
  return out != nullptr ? out->Download(answer.row.data()) : Status();
}

Status RunningTotal(Backend& backend, const Rows& rows, Answer& answer) {
  const auto sum =
      FEDAGG_TRY(backend.NewRunningSum(std::array{ArrayType{rows.dtype, rows.columns}}));
  for (const std::byte* row : rows.data.first(2)) FEDAGG_TRY(sum->Add({&row, 1}, 3));
  return sum->Read(4, std::array{answer.row.data()});
}

Status Median(Backend& backend, const Rows& rows, Answer& answer) {
  return backend.OrderedMean(rows, Window::Median(rows.count()), answer.row.data());
}

Status Products(Backend& backend, const Rows& rows, Answer& answer) {
  SymmetricMatrix gram(rows.count() - 1);
  FEDAGG_TRY(backend.Gram(rows, gram));
  answer.numbers.assign(gram.row(0), gram.row(gram.size() - 1) + gram.size());
  return {};
}

Status MixedLengths(Backend& backend, const Rows& rows, Answer& answer) {
  const Mixing mixing{{{{0, 0.5}, {1, 0.5}}, {{2, 1}}}, {0, 1}};
  answer.numbers = {0};
  return backend.Norms({rows, &mixing}, answer.numbers);
}

Status OptimizerStep(Backend& backend, const Rows& rows, Answer& answer) {
  MomentState state = FEDAGG_TRY(MomentState::Allocate(rows.dtype, rows.columns));
  const auto moments = FEDAGG_TRY(backend.NewMoments(std::array{&state}));
  std::copy_n(rows.data[1], answer.row.size(), answer.row.begin());
  return moments->Step({StepKind::kMomentum, 0.5, 0.5}, rows.data.first(1),
                       std::array{answer.row.data()});
}

struct Question {
  std::string_view what;
  Status (*ask)(Backend&, const Rows&, Answer&);
  size_t rows;
};

// A GPU has another kernel, or divides the work in another way, for each of these counts.
constexpr auto kQuestions = std::to_array<Question>({{"weighted sum", WeightedSum, 9},
                                                     {"mirrored sum", MirroredSum, 2},
                                                     {"running sum", RunningTotal, 2},
                                                     {"median", Median, 5},
                                                     {"median", Median, 10},
                                                     {"median", Median, 32},
                                                     {"median", Median, 33},
                                                     {"median", Median, 65},
                                                     {"median", Median, 130},
                                                     {"products", Products, 12},
                                                     {"products", Products, 35},
                                                     {"products", Products, 130},
                                                     {"lengths", MixedLengths, 3},
                                                     {"optimizer's step", OptimizerStep, 2}});

// Every other row is mirrored, so that both ways to a device are tried.
Result<Answer> Ask(Backend& backend, const Question& question, const Sample& sample) {
  const Rows rows = sample.rows();
  std::vector<std::unique_ptr<Mirror>> mirrors;
  for (size_t i = 0; backend.accelerator() != nullptr && i < std::min<size_t>(rows.count(), 8);
       i += 2) {
    mirrors.push_back(FEDAGG_TRY(
        backend.accelerator()->NewMirror(rows.dtype, {rows.data[i], sample.row_bytes()})));
    if (mirrors.back() != nullptr) FEDAGG_TRY(mirrors.back()->Upload());
  }
  Answer answer{std::vector<std::byte>(sample.row_bytes())};
  FEDAGG_TRY(question.ask(backend, rows, answer));
  return answer;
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

Status CheckAgainst(Backend& trusted, Backend& suspect) {
  // Float32 rows lie in registered memory, and the others in pageable memory.
  constexpr size_t kSampleBytes = size_t{2} << 20;
  Buffer registered = FEDAGG_TRY(Buffer::Allocate(kSampleBytes));
  Buffer pageable = FEDAGG_TRY(Buffer::Allocate(kSampleBytes));
  RegisterIfPossible(suspect, registered);
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16, DType::kF64}) {
    Buffer& memory = dtype == DType::kF32 ? registered : pageable;
    for (const Question& question : kQuestions) {
      const Sample sample(dtype, question.rows, memory.bytes());
      const Answer expected = FEDAGG_TRY(Ask(trusted, question, sample));
      if (FEDAGG_TRY(Ask(suspect, question, sample)) != expected) {
        return Fail("{} and {} differ in the {} of {} rows of {}", suspect.name(), trusted.name(),
                    question.what, question.rows, NameOf(dtype));
      }
    }
    if (suspect.accelerator() != nullptr) FEDAGG_TRY(CheckSearch(*suspect.accelerator(), dtype));
  }
  if (suspect.accelerator() != nullptr) suspect.accelerator()->ReleaseSpareMemory();
  return {};
}

}  // namespace fedagg
