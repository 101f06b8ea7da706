#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/backend/backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"

// The tests that every back end must pass. Each back end instantiates the suite with its own list
// of BackendUnderTest.
namespace fedagg {

inline constexpr std::array kFloatTypes = {DType::kF16, DType::kBF16, DType::kF32, DType::kF64};

struct BackendUnderTest {
  std::string name;
  // Returns why the back end cannot be tested on this machine, or an empty string. If it can be
  // tested, then a failure to open it fails the test.
  std::function<std::string()> skip_reason;
  std::function<Result<std::unique_ptr<Backend>>()> open;
};

inline void PrintTo(const BackendUnderTest& tested, std::ostream* out) { *out << tested.name; }

class Conformance : public testing::TestWithParam<BackendUnderTest> {
 protected:
  void SetUp() override {
    const BackendUnderTest& tested = GetParam();
    if (const std::string why = tested.skip_reason ? tested.skip_reason() : ""; !why.empty()) {
      GTEST_SKIP() << why;
    }
    auto opened = tested.open();
    ASSERT_THAT(opened, IsOk());
    backend = *std::move(opened);
  }

  std::unique_ptr<Backend> backend;
  Random random{1};
};

// The additional tests for a back end that has devices.
class OnDevices : public Conformance {};

template <typename Check>
void ForEachCase(Random& random, Check check) {
  // The sizes lie around every vector width, and every size of a block, a group and a tile.
  constexpr auto kSizes = std::to_array<std::pair<size_t, size_t>>(
      {{1, 1},   {2, 0},    {2, 7},   {3, 5003}, {4, 64},   {5, 17},  {7, 1025},   {8, 33},
       {9, 130}, {16, 31},  {17, 65}, {24, 9},   {25, 40},  {31, 15}, {32, 2100},  {33, 70},
       {47, 19}, {64, 100}, {65, 35}, {100, 18}, {129, 17}, {257, 9}, {3, 200'003}});
  for (const DType dtype : kFloatTypes) {
    for (const auto& [rows, columns] : kSizes) {
      SCOPED_TRACE(fmt::format("{} rows of {} {}", rows, columns, NameOf(dtype)));
      check(dtype, RandomMatrix(dtype, rows, columns, random));
    }
  }
}

// A running sum of a single array.
inline Result<std::unique_ptr<RunningSum>> NewSum(Backend& backend, DType dtype, size_t columns) {
  return backend.NewRunningSum(std::array{ArrayType{dtype, columns}});
}

// Searches a single row.
inline Result<std::optional<NotFiniteInSegment>> FindNotFinite(Backend& backend, const Rows& row) {
  return backend.accelerator()->FindNotFinite(std::array{RowSegment{row}});
}

// A matrix in the form that a back end takes. Rows start at any alignment. Each row ends exactly
// where its allocation ends, so that the sanitizers catch a read past it.
class EncodedRows {
 public:
  EncodedRows(DType dtype, const Matrix& matrix) : dtype_(dtype), columns_(matrix.front().size()) {
    for (const Values& row : matrix) {
      const std::vector<std::byte> bytes = Encode(dtype, row);
      const size_t skew = data_.size() * 5 % 13;
      std::byte* const start = storage_.emplace_back(skew + bytes.size()).data() + skew;
      std::ranges::copy(bytes, start);
      data_.push_back(start);
    }
  }

  Rows rows() const { return {dtype_, data_, columns_}; }

 private:
  DType dtype_;
  size_t columns_;
  std::vector<std::vector<std::byte>> storage_;
  std::vector<const std::byte*> data_;
};

// One row of output between two guard regions. It starts as NaN, so a value that is never written
// fails the test.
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

// Succeeds if each value is the exact value rounded once to the dtype. It also allows for the error
// of a float64 sum whose terms are about `size`.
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
