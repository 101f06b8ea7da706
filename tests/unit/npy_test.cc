#include "core/tensor/npy.h"

#include <cmath>

#include "tests/support/matchers.h"
#include "tests/support/models.h"

namespace fedagg {
namespace {

std::string Npy(std::string_view header, const std::string& data, char version = 1) {
  std::string file = "\x93NUMPY";
  file += {version, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  if (version > 1) file.append(2, '\0');
  return file.append(header).append(data);
}

std::string Header(std::string_view descr, std::string_view shape, bool fortran = false) {
  return fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", descr,
                     fortran ? "True" : "False", shape);
}

// Returns the array's type, followed by its values in the form in which fedagg stores them.
Result<std::string> Read(const std::string& file) {
  const Bytes bytes = AsBytes(file);
  const NpyArray array = FEDAGG_TRY(NpyArray::Parse(Rope({&bytes, 1})));
  std::string values(array.data.size(), '?');
  FEDAGG_TRY(array.CopyTo(std::as_writable_bytes(std::span(values))));
  return array.type.ToString() + values;
}

TEST(Npy, ReadsWhatWeWriteInEveryDtype) {
  for (const DTypeInfo& info : kDTypes) {
    if (IsOpaque(info.dtype) && info.dtype != DType::kVoid8) continue;  // These all become V1.
    for (const Shape& shape : {Shape{}, {3}, {0, 3}, {2, 1, 3}}) {
      const TensorType type{info.dtype, shape};
      const std::string values(*type.ByteSize(), '\1');
      EXPECT_EQ(NpyHeader(type).size() % 64, 0);
      EXPECT_EQ(*Read(NpyHeader(type) + values), type.ToString() + values);
    }
  }
}

TEST(Npy, ByteOrderAndMemoryOrderMakeNoDifference) {
  const std::string expected =
      "int16 (2, 3, 2)" + RawBytes<int16_t>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  std::vector<int16_t> column_major = {0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11};
  EXPECT_EQ(*Read(Npy(Header("<i2", "(2, 3, 2)", true), RawBytes(column_major))), expected);
  for (int16_t& value : column_major) value = static_cast<int16_t>(value << 8);
  EXPECT_EQ(*Read(Npy(Header(">i2", "(2, 3, 2)", true), RawBytes(column_major))), expected);
}

TEST(Npy, ReadsOtherWritersHeaders) {
  EXPECT_EQ(*Read(Npy(R"({"shape":(2,),"fortran_order":False,"descr":"|u1"})", "ab")),
            "uint8 (2,)ab");
  EXPECT_EQ(*Read(Npy(Header("|u1", "(2L, 1L)"), "ab")), "uint8 (2, 1)ab");
  EXPECT_EQ(*Read(Npy(Header("|u1", "()"), "a", 2)), "uint8 ()a");
  EXPECT_EQ(*Read(Npy(Header("|u1", "()"), "a", 3)), "uint8 ()a");
}

TEST(Npy, RefusesWithTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"raw float bytes", "not in NumPy's npy format"},
      {Npy(Header("<f4", "()"), "abcd", 4), "version 4"},
      {Npy(Header("<M8", "()"), "abcdefgh"), "dtype '<M8' is not supported"},
      {Npy(Header("|O", "()"), "pickle"), "holds Python objects as a pickle"},
      {Npy("{'descr': [('a', '<f4')], }", ""), "structured"},
      {Npy(Header("<f4", "(2,)"), "abcd"), "float32 (2,) takes 8 bytes, but 4 came"},
      {Npy(Header("<f4", "(-1,)"), ""), "malformed"},
      {Npy("{'descr': '<f4', 'shape': (1,)}", "abcd"), "malformed"},
      {Npy(Header("<f4", "(4294967296, 4294967296)"), ""), "over the limit of 1 TiB"},
      {Npy(Header("<f4", "(0, 18446744073709551615)"), ""), "over the limit of 1 TiB"},
      {Npy(Header("|u1", FormatShape(Shape(33, 1))), "a"), "33 dimensions"},
      {Npy(std::string(5000, ' '), ""), "over the limit of 4096"},
  };
  for (const auto& [file, cause] : cases) EXPECT_THAT(Read(file), FailsWith(cause));
}

TEST(Npy, EveryTruncationIsRefused) {
  const std::string file = Npy(Header("<f4", "(2,)"), "abcdefgh");
  for (size_t size = 0; size < file.size(); ++size) EXPECT_FALSE(Read(file.substr(0, size)).ok());
}

TEST(Model, NamesTheFirstValueThatIsNotFinite) {
  for (const DType dtype : {DType::kF16, DType::kF32, DType::kF64}) {
    for (const auto& [bad, word] : {std::pair(NAN, "NaN"), {-INFINITY, "infinite"}}) {
      Model model = *Model::Allocate(*Schema::Make({{"fc.bias", {dtype, {70}}}}));
      Values values(70, -65504);
      values[66] = values[69] = bad;
      std::ranges::copy(Encode(dtype, values), model.tensor(0).begin());
      EXPECT_THAT(Seal(std::move(model)),
                  FailsWith(std::string("tensor 0 (fc.bias): element 66 is ") + word));
    }
  }
}

TEST(Model, RefusesABoolThatIsNeitherValue) {
  Model model = *Model::Allocate(*Schema::Make({{"0", {DType::kBool, {}}}}));
  model.tensor(0)[0] = std::byte{2};
  EXPECT_THAT(Seal(std::move(model)), FailsWith("neither 0 nor 1"));
}

}  // namespace
}  // namespace fedagg
