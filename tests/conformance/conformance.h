#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/backend/backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"

// What every back end must do. Each instantiates this suite with its own subjects.
namespace fedagg {

inline constexpr std::array kFloatTypes = {DType::kF16, DType::kF32, DType::kF64};

struct Subject {
  std::string name;
  // Why it cannot be tested on this machine, or nothing. Failing to open is a failure.
  std::function<std::string()> obstacle;
  std::function<Result<std::unique_ptr<Backend>>()> open;
};

inline void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }

class Conformance : public testing::TestWithParam<Subject> {
 protected:
  void SetUp() override {
    const Subject& subject = GetParam();
    if (const std::string why = subject.obstacle ? subject.obstacle() : ""; !why.empty()) {
      GTEST_SKIP() << why;
    }
    auto opened = subject.open();
    ASSERT_THAT(opened, IsOk());
    backend = *std::move(opened);
  }

  std::unique_ptr<Backend> backend;
  Random random{1};
};

// A matrix as a back end takes it. Rows end exactly where their allocations do, for the sanitizers,
// and start at differing alignments.
class EncodedRows {
 public:
  EncodedRows(DType dtype, const Matrix& matrix) : dtype_(dtype), columns_(matrix.front().size()) {
    for (const Values& row : matrix) {
      const size_t skew = data_.size() % 5;
      Values padded(skew, 0.0);
      padded.insert(padded.end(), row.begin(), row.end());
      data_.push_back(storage_.emplace_back(Encode(dtype, padded)).data() + skew * SizeOf(dtype));
    }
  }

  Rows rows() const { return {dtype_, data_, columns_}; }

 private:
  DType dtype_;
  size_t columns_;
  std::vector<std::vector<std::byte>> storage_;
  std::vector<const std::byte*> data_;
};

// One row of output between two guards. It starts as NaN, so an unwritten value never passes.
class Output {
 public:
  Output(DType dtype, size_t columns)
      : dtype_(dtype), bytes_((columns + 2 * kGuard) * SizeOf(dtype), kNan) {}

  std::byte* data() { return &bytes_[kGuard * SizeOf(dtype_)]; }

  Values values() const {
    const Bytes all(bytes_);
    const size_t guard = kGuard * SizeOf(dtype_);
    for (const Bytes edge : {all.first(guard), all.last(guard)}) {
      EXPECT_EQ(std::ranges::count(edge, kNan), edge.size()) << "a write outside the output";
    }
    return Decode(dtype_, all.subspan(guard, all.size() - 2 * guard));
  }

 private:
  static constexpr size_t kGuard = 33;
  static constexpr std::byte kNan{0xFF};

  DType dtype_;
  std::vector<std::byte> bytes_;
};

// Holds if each value is the exact one rounded once to the dtype, give or take the error of a
// float64 sum of values of about `size`.
inline testing::AssertionResult RoundedOnce(DType dtype, const Values& actual, const Values& exact,
                                            double size = 1) {
  if (actual.size() != exact.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < exact.size(); ++i) {
    if (std::abs(actual[i] - exact[i]) <= Spacing(dtype, exact[i]) / 2 + size * 1e-14) continue;
    return testing::AssertionFailure()
           << fmt::format("column {} is {}, not {}", i, actual[i], exact[i]);
  }
  return testing::AssertionSuccess();
}

}  // namespace fedagg
