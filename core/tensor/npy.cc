#include "core/tensor/npy.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>

#include "core/base/buffer.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// Parses the header, which is a Python literal such as {'descr': '<f4', 'fortran_order': False,
// 'shape': (2, 3), }
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : whole_(text), rest_(text) {}

  Result<NpyArray> Parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    if (!Skip("{")) return Malformed();
    while (!Skip("}")) {
      const std::string_view key = FEDAGG_TRY(String());
      if (!Skip(":")) return Malformed();
      if (key == "descr") {
        if (Skip("[")) return Fail("structured dtypes are not supported");
        descr = FEDAGG_TRY(String());
      } else if (key == "fortran_order") {
        fortran_order = FEDAGG_TRY(Boolean());
      } else if (key == "shape") {
        shape = FEDAGG_TRY(Tuple());
      } else {
        return Malformed();
      }
      Skip(",");
    }
    if (!descr || !fortran_order || !shape) return Malformed();
    const DType dtype = FEDAGG_TRY(DTypeOf(*descr));
    return NpyArray{{dtype, std::move(*shape)}, descr->starts_with('>'), *fortran_order};
  }

 private:
  static Result<DType> DTypeOf(std::string_view descr) {
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    if (code == "V1") return DType::kVoid8;
    const auto* info = std::ranges::find(kDTypes, code, &DTypeInfo::npy);
    if (info != kDTypes.end()) return info->dtype;
    if (code == "f1") return DType::kF8E5M2;  // ml_dtypes saves float8_e5m2 with this code.
    if (code == "O") {
      return Fail(
          "it holds Python objects as a pickle, which could run any code, so fedagg does not read "
          "it: "
          "save the arrays themselves, with numpy.savez(path, *arrays)");
    }
    return Fail("dtype '{}' is not supported: use floats, complex numbers, integers or bool",
                Truncate(descr, 16));
  }

  bool Skip(std::string_view token) {
    rest_ = Trim(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  Result<std::string_view> String() {
    for (const std::string_view quote : {"'", "\""}) {
      if (!Skip(quote)) continue;
      const size_t end = rest_.find(quote);
      if (end == std::string_view::npos) break;
      return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
    }
    return Malformed();
  }

  Result<bool> Boolean() {
    if (Skip("True")) return true;
    if (Skip("False")) return false;
    return Malformed();
  }

  Result<Shape> Tuple() {
    if (!Skip("(")) return Malformed();
    Shape shape;
    while (!Skip(")")) {
      const size_t end = std::min(rest_.find_first_of(",)"), rest_.size());
      std::string_view digits = Trim(rest_.substr(0, end));
      if (digits.ends_with('L')) digits.remove_suffix(1);  // Python 2 wrote 3L for a long 3.
      const auto length = ParseNumber<uint64_t>(digits);
      if (!length) return Malformed();
      shape.push_back(*length);
      rest_.remove_prefix(end);
      Skip(",");
    }
    return shape;
  }

  Error Malformed() const { return Fail("malformed npy header: {}", Truncate(Trim(whole_), 100)); }

  std::string_view whole_;
  std::string_view rest_;
};

Result<std::string> TakeHeader(Rope& file) {
  if (file.size() < kMagic.size() + 2 || file.Take(kMagic.size()).ToString() != kMagic) {
    return Fail("not in NumPy's npy format");
  }
  const auto major = std::to_integer<int>(file.TakeByte());
  file.TakeByte();
  if (major < 1 || major > 3) return Fail("npy format version {} is not supported", major);

  const size_t length_bytes = major == 1 ? 2 : 4;
  if (file.size() < length_bytes) return Fail("the npy header is cut short");
  uint32_t length = 0;
  file.Take(length_bytes).CopyTo(std::as_writable_bytes(std::span(&length, 1)).first(length_bytes));
  if (length > kMaxNpyHeaderBytes) {
    return Fail("an npy header of {} bytes is over the limit of {}", length, kMaxNpyHeaderBytes);
  }
  if (length > file.size()) return Fail("the npy header is cut short");
  return file.Take(length).ToString();
}

// Copies column-major `in` to row-major `out`. It writes `out` in order, and tracks the position of
// each element in `in`.
template <size_t kSize>
void FortranToC(const Shape& shape, Bytes in, std::span<std::byte> out) {
  Shape stride(shape.size());
  std::exclusive_scan(shape.begin(), shape.end(), stride.begin(), Shape::value_type{kSize},
                      std::multiplies());
  Shape index(shape.size(), 0);
  size_t from = 0;
  for (size_t to = 0; to < out.size(); to += kSize) {
    std::copy_n(&in[from], kSize, &out[to]);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += stride[axis];
      if (++index[axis] < shape[axis]) break;
      from -= stride[axis] * std::exchange(index[axis], 0);
    }
  }
}

template <size_t kSize>
Status CopyElements(const NpyArray& array, std::span<std::byte> out) {
  if (array.fortran_order) {
    Buffer column_major = FEDAGG_TRY(Buffer::Allocate(out.size()));
    array.data.CopyTo(column_major.bytes());
    FortranToC<kSize>(array.type.shape, column_major.bytes(), out);
  } else {
    array.data.CopyTo(out);
  }
  if (array.big_endian) {
    const size_t step = SizeOf(ComponentOf(array.type.dtype));
    for (size_t i = 0; i < out.size(); i += step) std::ranges::reverse(out.subspan(i, step));
  }
  return {};
}

// Parses a file of which the last `unread` bytes, all of them values, are not in `file`.
Result<NpyArray> ParseStart(Rope file, uint64_t unread) {
  const std::string header = FEDAGG_TRY(TakeHeader(file));
  NpyArray array = FEDAGG_TRY(HeaderParser(header).Parse());
  const size_t size = FEDAGG_TRY(array.type.ByteSize());
  if (size != file.size() + unread) {
    return Fail("{} takes {} bytes, but {} came", array.type.ToString(), size,
                file.size() + unread);
  }
  array.data = file;
  return array;
}

}  // namespace

Result<NpyArray> NpyArray::Parse(Rope file) { return ParseStart(file, 0); }

Result<NpyArray> NpyArray::ParseHeader(Bytes start, uint64_t file_size) {
  NpyArray array = FEDAGG_TRY(ParseStart(Rope({&start, 1}), file_size - start.size()));
  array.data = {};
  return array;
}

Result<TensorType> ReadNpyType(Bytes start, uint64_t file_size) {
  return FEDAGG_TRY(NpyArray::ParseHeader(start, file_size)).type;
}

Status NpyArray::CopyTo(std::span<std::byte> out) const {
  switch (SizeOf(type.dtype)) {
    case 1:
      return CopyElements<1>(*this, out);
    case 2:
      return CopyElements<2>(*this, out);
    case 4:
      return CopyElements<4>(*this, out);
    case 8:
      return CopyElements<8>(*this, out);
    default:
      return CopyElements<16>(*this, out);
  }
}

Status CheckNpyHolds(const TensorType& type) {
  if (Info(type.dtype).bits >= 8) return {};
  return Fail("NumPy's formats cannot hold {}", NameOf(type.dtype));
}

std::string NpyHeader(const TensorType& type) {
  constexpr size_t kPreamble = kMagic.size() + 4;
  const std::string literal = fmt::format(
      "{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}",
      SizeOf(type.dtype) == 1 ? '|' : '<', Info(type.dtype).npy, FormatShape(type.shape));
  const size_t length = RoundUp(kPreamble + literal.size() + 1, 64) - kPreamble;

  std::string header(kMagic);
  header += {1, 0, static_cast<char>(length & 0xFF), static_cast<char>(length >> 8)};
  return header + fmt::format("{:<{}}\n", literal, length - 1);
}

}  // namespace fedagg
