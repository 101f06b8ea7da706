#include "core/tensor/safetensors.h"

#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

using testing::ElementsAre;

// Returns the model that tests/fixtures/run-v1/model.safetensors holds.
SealedModel Sample() {
  return MakeModel({{{DType::kF16, {3}}, {1, -2, 0.5}, "z.weight"},
                    {{DType::kI64, {}}, {7}, "a.count"},
                    {{DType::kBool, {1, 2}}, {1, 0}, "mask"},
                    {{DType::kF32, {0, 3}}, {}, "empty"},
                    {{DType::kF32, {2}}, {0.25, 4}, "größe"}});
}

void ExpectSame(const Model& actual, const Model& expected) {
  ASSERT_TRUE(std::ranges::equal(actual.schema().tensors(), expected.schema().tensors()));
  for (size_t i = 0; i < expected.schema().tensors().size(); ++i) {
    EXPECT_EQ(ValuesOf(actual, i), ValuesOf(expected, i));
  }
}

Result<SealedModel> Read(const std::string& header, const std::string& data) {
  const TemporaryFolder folder;
  return ReadSafetensors(
      folder.Write("model", RawBytes<uint64_t>({header.size()}) + header + data));
}

std::string Byte(std::string_view name, int offset) {
  return fmt::format(R"("{}":{{"dtype":"U8","shape":[],"data_offsets":[{},{}]}})", name, offset,
                     offset + 1);
}

TEST(Safetensors, KeepsNamesOrderAndValues) {
  const TemporaryFolder folder;
  ASSERT_THAT(WriteSafetensors(folder.path() / "model", *Sample(), 3), IsOk());
  ExpectSame(**ReadSafetensors(folder.path() / "model"), *Sample());
}

TEST(Safetensors, OpensFormatVersionOne) {
  ExpectSame(**ReadSafetensors(FIXTURES "/run-v1/model.safetensors"), *Sample());
}

TEST(Safetensors, NumberedTensorsAreInNumericOrder) {
  std::string header = "{" + Byte("0", 0);
  for (int i = 1; i <= 10; ++i) header.append(",").append(Byte(std::to_string(i), i));
  const auto model = Read(header + "}", "abcdefghijk");
  ASSERT_THAT(model, IsOk());
  EXPECT_THAT((*model)->tensor(2), ElementsAre(std::byte{'c'}));
  EXPECT_THAT((*model)->tensor(10), ElementsAre(std::byte{'k'}));
}

TEST(Safetensors, AnUnknownOrderIsRefusedWithTheFix) {
  EXPECT_THAT(Read(fmt::format("{{{}}}", Byte("only", 0)), "a"), IsOk());
  EXPECT_THAT(Read(fmt::format("{{{},{}}}", Byte("a", 0), Byte("b", 1)), "ab"),
              testing::AllOf(FailsWith("does not record the order"), FailsWith("fedagg.order")));
}

TEST(Safetensors, RefusesWithTheCause) {
  const auto with = [](std::string_view metadata) {
    return fmt::format(R"({{"__metadata__":{{{}}},{},{}}})", metadata, Byte("a", 0), Byte("b", 1));
  };
  const std::pair<std::string, const char*> cases[] = {
      {"{not json", "not a JSON object"},
      {"{\"a\":" + std::string(100'000, '[') + std::string(100'000, ']') + "}",
       "limit of 64 levels"},
      {R"({"a":[[]]})", "needs a dtype"},
      {R"({"a":{"dtype":"Q8_0","shape":[2],"data_offsets":[0,2]}})", "Q8_0 is not supported"},
      {R"({"a":{"dtype":"F4","shape":[3],"data_offsets":[0,2]}})", "a whole number of bytes"},
      {R"({"a":{"dtype":"U8","shape":[-2],"data_offsets":[0,2]}})", "needs a dtype, a shape"},
      {R"({"a":{"dtype":"U8","shape":[3],"data_offsets":[0,2]}})", "takes 3 bytes"},
      {R"({"a":{"dtype":"U8","shape":[999999999999],"data_offsets":[0,999999999999]}})",
       "but the file holds 2"},
      {R"({"a":{"dtype":"F16","shape":[],"data_offsets":[0,2]}})", "(a): element 0 is NaN"},
      {fmt::format("{{{},{}}}", Byte("0", 0), Byte("1", 0)), "overlap"},
      {with(R"("fedagg.order":"a,b")"), "not a JSON list"},
      {with(R"("fedagg.order":"[\"a\"]")"), "lists 1 tensor, but there are 2"},
      {with(R"("fedagg.order":"[\"a\",\"c\"]")"), "names 'c', which is absent"},
      {with(R"("fedagg.order":"[\"a\",\"a\"]")"), "two tensors are named 'a'"},
      {with(R"("fedagg.version":"2")"), "a newer fedagg"},
  };
  for (const auto& [header, cause] : cases) EXPECT_THAT(Read(header, "\xff\xff"), FailsWith(cause));
}

TEST(Safetensors, EveryTruncationAndOtherFormatIsRefused) {
  const TemporaryFolder folder;
  const std::string whole = Contents(FIXTURES "/run-v1/model.safetensors");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(ReadSafetensors(folder.Write("model", whole.substr(0, size))).ok());
  }
  EXPECT_THAT(ReadSafetensors(folder.Write("model", "PK\3\4 and so on")), FailsWith("PyTorch"));
}

}  // namespace
}  // namespace fedagg
