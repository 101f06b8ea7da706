// Compares one call for all the arrays of a model with a separate call for each array.

#include <cmath>
#include <deque>

#include "tests/conformance/conformance.h"

namespace fedagg {
namespace {

// Arrays of every dtype, around the sizes of a pack, a block, a run and a tile.
class Arrays {
 public:
  Arrays(size_t n, Random& random) {
    for (const size_t columns : {1, 300, 0, 64, 1024, 7, 4100, 1, 129, 1025, 16, 513}) {
      const DType dtype = inputs_.size() % 3 == 0 ? kFloatTypes[inputs_.size() / 3] : DType::kF32;
      const Rows rows = inputs_.emplace_back(dtype, RandomMatrix(dtype, n, columns, random)).rows();
      segments_.push_back({rows, outputs_.emplace_back(dtype, columns).data()});
    }
  }

  RowSegments segments() const { return segments_; }

  std::vector<RowSegment> WithoutOutputs() const {
    std::vector<RowSegment> inputs = segments_;
    for (RowSegment& segment : inputs) segment.out = nullptr;
    return inputs;
  }

  // Returns the outputs, and resets them to NaN.
  Matrix TakeResults() {
    Matrix results;
    for (const RowSegment& segment : segments_) {
      results.push_back(outputs_[results.size()].values());
      std::fill_n(segment.out, segment.rows.columns * SizeOf(segment.rows.dtype), std::byte{0xFF});
    }
    return results;
  }

  // If the back end has devices, mirrors a random subset of the rows.
  std::vector<std::unique_ptr<Mirror>> MirrorSome(Backend& backend, Random& random) const {
    std::vector<std::unique_ptr<Mirror>> mirrors;
    for (const auto& [rows, out, on_device] : segments_) {
      for (const std::byte* row : rows.data) {
        if (backend.accelerator() == nullptr || rows.columns == 0 || random.Below(3) > 0) continue;
        mirrors.push_back(*backend.accelerator()->NewMirror(
            rows.dtype, {row, rows.columns * SizeOf(rows.dtype)}));
        EXPECT_THAT(mirrors.back()->Upload(), IsOk());
      }
    }
    return mirrors;
  }

 private:
  std::deque<EncodedRows> inputs_;
  std::deque<Output> outputs_;
  std::vector<RowSegment> segments_;
};

TEST_P(Conformance, AWholeModelGivesWhatItsArraysDo) {
  const Mixing mixing{{{{0, 0.25}, {2, 0.75}}, {{1, 1}}, {{3, 1}}}, {1, 0, 0, 2}};
  for (const size_t n : {4, 35}) {
    Arrays arrays(n, random);
    const auto mirrors = arrays.MirrorSome(*backend, random);
    const auto expect_same_rows = [&](auto primitive) {
      for (const RowSegment& one : arrays.segments()) ASSERT_THAT(primitive({&one, 1}), IsOk());
      const Matrix separately = arrays.TakeResults();
      ASSERT_THAT(primitive(arrays.segments()), IsOk());
      EXPECT_EQ(arrays.TakeResults(), separately);
    };
    expect_same_rows([&](RowSegments some) { return backend->Combine(some, Values(n, 3), 7); });

    for (const Mixing* how : {static_cast<const Mixing*>(nullptr), &mixing}) {
      const size_t count = how != nullptr ? how->of_row.size() : n;
      expect_same_rows([&](RowSegments some) {
        return backend->OrderedMean(some, how, Window::Trimmed(count, 1));
      });

      const auto measure = [&](size_t at_once) {
        SymmetricMatrix gram(count - 1);
        Values sums(count - 1);
        const std::vector<RowSegment> inputs = arrays.WithoutOutputs();
        for (size_t first = 0; first < inputs.size(); first += at_once) {
          EXPECT_THAT(backend->Gram(RowSegments(inputs).subspan(first, at_once), how, gram),
                      IsOk());
          EXPECT_THAT(backend->Norms(RowSegments(inputs).subspan(first, at_once), how, sums),
                      IsOk());
        }
        sums.insert(sums.end(), gram.row(0), gram.row(count - 2) + (count - 1));
        return sums;
      };
      EXPECT_THAT(measure(arrays.segments().size()),
                  testing::Pointwise(testing::DoubleNear(1e-9), measure(1)));
    }
  }
}

TEST_P(Conformance, SumsAndStepsOfAWholeModelGiveWhatItsArraysDo) {
  Arrays arrays(3, random);
  const auto mirrors = arrays.MirrorSome(*backend, random);
  // Takes the mean of two rows. Then an optimiser takes two steps from the third row towards it.
  const auto run = [&](RowSegments some) {
    std::vector<ArrayType> types;
    std::array<std::vector<const std::byte*>, 3> rows;
    std::vector<std::byte*> outs;
    std::deque<MomentState> states;
    std::vector<MomentState*> pointers;
    for (const RowSegment& segment : some) {
      const auto [dtype, data, columns] = segment.rows;
      types.push_back({dtype, columns});
      for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(data[i]);
      outs.push_back(segment.out);
      pointers.push_back(&states.emplace_back(*MomentState::Allocate(dtype, columns)));
    }
    const auto sum = *backend->NewRunningSum(types);
    ASSERT_THAT(sum->Add(rows[0], 1), IsOk());
    ASSERT_THAT(sum->Add(rows[1], 2), IsOk());
    for (int step = 0; step < 2; ++step) {
      ASSERT_THAT(sum->Read(3, outs), IsOk());
      // This is made again for each step, so the second step starts from the host's copy of the
      // moments.
      const auto moments = *backend->NewMoments(pointers);
      ASSERT_THAT(moments->Step({StepKind::kAdam, 1, 0.9, 0.9, 1}, rows[2], outs), IsOk());
      for (MomentState& state : states) state.Commit();
    }
  };
  for (const RowSegment& one : arrays.segments()) run({&one, 1});
  const Matrix separately = arrays.TakeResults();
  run(arrays.segments());
  EXPECT_EQ(arrays.TakeResults(), separately);
}

TEST_P(OnDevices, TheFirstArrayWithAValueThatIsNotFiniteIsFound) {
  const Arrays arrays(1, random);
  const std::vector<RowSegment> segments = arrays.WithoutOutputs();
  Accelerator& gpu = *backend->accelerator();
  EXPECT_FALSE(*gpu.FindNotFinite(segments));
  for (size_t i = segments.size(); i-- > 0;) {
    const auto [dtype, data, columns] = segments[i].rows;
    if (columns == 0) continue;
    StoreInfinity(dtype, false, {const_cast<std::byte*>(data[0]), columns * SizeOf(dtype)},
                  columns - 1);
    const auto found = *gpu.FindNotFinite(segments);
    ASSERT_TRUE(found);
    EXPECT_EQ(found->segment, i);
    EXPECT_EQ(found->value.element, columns - 1);
  }
}

}  // namespace
}  // namespace fedagg
