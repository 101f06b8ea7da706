// Tests whether an answer is accepted for a model, and how its values are converted.

#include "core/update/upload_sink.h"

#include <cmath>
#include <cstring>

#include "core/tensor/values.h"
#include "core/update/convert.h"
#include "core/update/match.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr double kInf = std::numeric_limits<double>::infinity();

// Unlike MakeModel, this takes any dtype and any value. For an opaque dtype, the values are bytes.
Model Unchecked(const std::vector<TensorValues>& tensors, TensorOrder order = TensorOrder::kKnown) {
  std::vector<TensorSpec> specs;
  specs.reserve(tensors.size());
  for (const auto& [type, values, name] : tensors) {
    specs.push_back({name.empty() ? std::to_string(specs.size()) : name, type});
  }
  Model model = *Model::Allocate(*Schema::Make(specs, order));
  for (size_t i = 0; const auto& [type, values, name] : tensors) {
    const std::span<std::byte> out = model.tensor(i++);
    const DType dtype = ComponentOf(type.dtype);
    if (IsFloat(dtype)) {
      EXPECT_THAT(ConvertFloats(kF64, std::as_bytes(std::span(values)), dtype, out), IsOk());
      continue;
    }
    for (size_t k = 0; k < values.size(); ++k) {
      const auto bits = static_cast<int64_t>(values[k]);
      std::memcpy(&out[k * SizeOf(dtype)], &bits, SizeOf(dtype));
    }
  }
  return model;
}

Model Vector(DType dtype, const Values& values) {
  return Unchecked({{{dtype, {values.size()}}, values}});
}

UploadTarget TargetFor(const Model& global) {
  return {UpdateStore::Make(global.shared_schema()),
          std::make_shared<FixedValues>(FixedValues::Of(global))};
}

Values NumbersOf(const Model& model, size_t tensor = 0) {
  return LoadNumbers(ComponentOf(model.schema().tensors()[tensor].type.dtype),
                     model.tensor(tensor));
}

TEST(UploadSink, ConvertsFloatsOfAnyWidthWhereverTheBytesAreCut) {
  Random random(1);
  for (const DType from : {kF16, kBF16, kF32, kF64}) {
    const Values values = RandomMatrix(from, 1, 1100, random).front();
    const Model sent = Vector(from, values);
    for (const DType to : {kF16, kBF16, kF32, kF64}) {
      Values expected;
      for (const double value : values) expected.push_back(RoundTo(to, value));
      for (const size_t piece : {1, 3, 7, 4097, 100'000}) {
        UploadSink sink = *UploadSink::Open(TargetFor(Vector(to, values)), sent.shared_schema());
        sink.Begin(*sink.Reserve(Clock::now()));
        const Bytes bytes = sent.tensor(0);
        for (size_t at = 0; at < bytes.size(); at += piece) {
          const Bytes part = bytes.subspan(at, std::min(piece, bytes.size() - at));
          sink.Write(0, at, Rope({&part, 1}));
        }
        const Update update = *std::move(sink).Seal();
        EXPECT_EQ(NumbersOf(*update.model), expected) << NameOf(from) << " to " << NameOf(to);
        EXPECT_EQ(update.conversion.empty(), from == to);
      }
    }
  }
}

TEST(UploadSink, FindsABadValueAtAnyPlaceWhereverTheBytesAreCut) {
  for (const DType dtype : {kF16, kBF16, kF32, kF64}) {
    const UploadTarget target = TargetFor(Vector(dtype, Values(150, 0)));
    for (size_t bad = 0; bad < 150; ++bad) {
      Values values(150, -LargestOf(dtype));
      values[bad] = bad % 2 == 0 ? NAN : -kInf;
      const Model sent = Vector(dtype, values);
      for (const size_t size : {1, 7, 131, 10'000}) {
        std::vector<Bytes> pieces;
        for (Bytes rest = sent.tensor(0); !rest.empty();
             rest = rest.subspan(pieces.back().size())) {
          pieces.push_back(rest.first(std::min(size, rest.size())));
        }
        UploadSink sink = *UploadSink::Open(target, sent.shared_schema());
        sink.Begin(*sink.Reserve(Clock::now()));
        Rope bytes(pieces);
        sink.Write(0, 0, bytes.Take(201));
        sink.Write(0, 201, bytes);
        ASSERT_THAT(std::move(sink).Seal(), FailsWith(fmt::format("element {} is", bad)));
      }
    }
  }
  EXPECT_THAT(Upload(TargetFor(Vector(kBool, {0, 0})), Vector(kBool, {1, 2})),
              FailsWith("element 1 is a bool"));
}

TEST(UploadSink, RefusesAValueThatTheModelsDtypeCannotHold) {
  const UploadTarget target = TargetFor(Vector(kF16, {0, 0}));
  EXPECT_THAT(Upload(target, Vector(kF64, {1, 1e5})),
              FailsWith("tensor 0: element 1 is 100000, which is too large for float16"));
  EXPECT_THAT(Upload(target, Vector(kF32, {1, NAN})), FailsWith("element 1 is NaN"));
  EXPECT_THAT(Upload(target, Vector(kF32, {-kInf, 1})), FailsWith("element 0 is infinite"));
  EXPECT_EQ(target.store->uploads_held(), 0);
}

TEST(UploadSink, ReadsRawBitsOnlyAsBfloat16) {
  const Model bits = Vector(kU16, {0x3FC0, 0xC000});
  EXPECT_THAT(NumbersOf(*Upload(TargetFor(Vector(kBF16, {0, 0})), bits)->model),
              ElementsAre(1.5, -2));
  EXPECT_THAT(Upload(TargetFor(Vector(kF16, {0, 0})), bits), FailsWith("got uint16"));
}

TEST(UploadSink, TakesComplexNumbersAsPairsOfFloats) {
  const UploadTarget target = TargetFor(Unchecked({{{kC64, {1}}, {0, 0}}}));
  EXPECT_THAT(NumbersOf(*Upload(target, Unchecked({{{kC128, {1}}, {1, -2}}}))->model),
              ElementsAre(1, -2));
  EXPECT_THAT(Upload(target, Vector(kF64, {1})), FailsWith("expected complex64 (1,)"));
}

TEST(UploadSink, MatchesByNameWhereBothSidesHaveNames) {
  const TensorValues a{{kF32, {1}}, {1}, "a"};
  const TensorValues b{{kF32, {1}}, {2}, "b"};
  const UploadTarget target = TargetFor(Unchecked({a, b}));
  EXPECT_THAT(NumbersOf(*Upload(target, Unchecked({b, a}))->model), ElementsAre(1));
  EXPECT_THAT(Upload(target, Unchecked({a, {b.type, {2}, "c"}})),
              FailsWith("tensor 'b': expected float32 (1,), got nothing; there is also 'c'"));

  const Model unnamed = Unchecked({{b.type, {2}}, {a.type, {1}}});
  EXPECT_THAT(NumbersOf(*Upload(target, unnamed)->model), ElementsAre(2));
  EXPECT_THAT(Upload(TargetFor(Unchecked({a, b}, TensorOrder::kUnknown)), unnamed),
              FailsWith("records no order"));
}

TEST(UploadSink, TakesOnlyTheInfinitiesThatTheModelHas) {
  for (const DType dtype : {kF16, kBF16, kF32, kF64}) {
    const UploadTarget target = TargetFor(Vector(dtype, {0, -kInf}));
    const Update kept = *Upload(target, Vector(kF32, {3, -kInf}));
    EXPECT_THAT(NumbersOf(*kept.model), ElementsAre(3, 0));
    EXPECT_THAT(kept.replaced, IsEmpty());
    EXPECT_THAT(Upload(target, Vector(dtype, {3, 4}))->replaced.at(0), ElementsAre(4));
    EXPECT_THAT(Upload(target, Vector(dtype, {3, kInf})), FailsWith("element 1 is infinite"));
    EXPECT_THAT(Upload(target, Vector(dtype, {3, NAN})), FailsWith("element 1 is NaN"));
    EXPECT_THAT(Upload(target, Vector(dtype, {-kInf, -kInf})), FailsWith("element 0 is infinite"));
  }
}

TEST(UploadSink, RefusesAChangeToATensorThatCannotBeAggregated) {
  const UploadTarget target = TargetFor(Vector(kF8E5M2, {7, 255}));
  EXPECT_THAT(Upload(target, Vector(kF8E5M2, {7, 255})), IsOk());
  EXPECT_THAT(Upload(target, Vector(kU8, {7, 255})), IsOk());
  EXPECT_THAT(Upload(target, Vector(kF8E5M2, {8, 255})),
              FailsWith("float8_e5m2 cannot be aggregated"));
}

TEST(UploadSink, FloatsForIntegersAreOnlyAProposalOfRoundOne) {
  UploadTarget target = TargetFor(Unchecked({{{kF32, {1}}, {0}}, {{kI64, {}}, {0}}}));
  const Model sent = Unchecked({{{kF64, {1}}, {1}}, {{kF64, {}}, {2.5}}});
  EXPECT_THAT(Upload(target, sent), FailsWith("tensor 1: expected int64 (), got float64 ()"));
  target.accepts_proposals = true;
  const Update update = *Upload(target, sent);
  EXPECT_THAT(update.mismatch, HasSubstr("expected int64"));
  EXPECT_EQ(update.summary->schema->tensors()[0].type.dtype, kF32);
  EXPECT_THAT(NumbersOf(*update.model, 1), ElementsAre(2.5));
  EXPECT_THAT(Upload(target, Vector(kF32, {1})), FailsWith("expected 2 tensors"));
}

TEST(UploadSink, OneClientCannotStopTheRunWithAProposalTooLargeToStore) {
  const TemporaryFolder folder;
  const std::filesystem::path unusable = folder.path() / "absent";
  const Model placeholder = Vector(kI64, {0});
  int stops = 0;
  UploadTarget target = TargetFor(placeholder);
  target.store = UpdateStore::Make(placeholder.shared_schema(),
                                   {.upload_bytes = 0,
                                    .spill_folder = unusable,
                                    .on_out_of_space = [&](const Error&) { ++stops; }});
  target.accepts_proposals = true;
  target.spill_folder = unusable;

  EXPECT_THAT(Upload(target, Vector(kF32, {1, 2})), FailsWith("cannot spill"));
  EXPECT_EQ(stops, 0);
  EXPECT_THAT(Upload(target, placeholder), FailsWith("cannot spill"));
  EXPECT_EQ(stops, 1);
}

TEST(ModelSummary, ACommonLayoutHasTheCommonestDtypeThatHoldsEveryValue) {
  const auto dtype_for = [](double odd_value) {
    const ModelSummary usual = ModelSummary::Of(Vector(kF16, {1}));
    const ModelSummary odd = ModelSummary::Of(Vector(kF64, {odd_value}));
    return (*CommonLayout(std::array{&odd, &usual, &usual}))->tensors().front().type.dtype;
  };
  EXPECT_EQ(dtype_for(2), kF16);
  EXPECT_EQ(dtype_for(1e5), kF32);
  EXPECT_EQ(dtype_for(1e300), kF64);
}

}  // namespace
}  // namespace fedagg
