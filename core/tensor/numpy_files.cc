#include "core/tensor/numpy_files.h"

#include <array>

#include "core/base/file.h"
#include "core/base/text.h"
#include "core/base/zip.h"
#include "core/tensor/npy.h"

namespace fedagg {
namespace {

constexpr std::string_view kSuffix = ".npy";

// Adds the array's values to `views`.
Result<TensorType> AddArray(Bytes file, TensorViews& views) {
  const NpyArray array = FEDAGG_TRY(NpyArray::Parse(Rope({&file, 1})));
  if (array.big_endian || array.fortran_order) {
    Buffer& copy = views.converted.emplace_back(FEDAGG_TRY(Buffer::Allocate(array.data.size())));
    FEDAGG_TRY(array.CopyTo(copy.bytes()));
    file = copy.bytes();
  }
  views.values.push_back(file.last(array.data.size()));
  return array.type;
}

}  // namespace

Result<TensorViews> ParseNpy(Bytes file) {
  TensorViews views;
  const TensorType type = FEDAGG_TRY(AddArray(file, views));
  views.schema = FEDAGG_TRY(Schema::Make({{"0", type}}));
  return views;
}

Result<TensorViews> ParseNpz(Bytes file) {
  const ZipReader archive = FEDAGG_TRY(ZipReader::Open(file));
  const std::vector<std::string> names = archive.Names();
  for (const std::string& name : names) {
    if (name.ends_with(".pkl")) return Fail("this is a PyTorch checkpoint, {}", kPickleAdvice);
  }

  TensorViews views;
  std::vector<TensorSpec> specs;
  for (const std::string& member : names) {
    if (!member.ends_with(kSuffix)) {
      return Fail("not an npz file: it holds '{}', which is no array", Shortened(member, 64));
    }
    const std::string name = member.substr(0, member.size() - kSuffix.size());
    const std::string label = fmt::format("array '{}'", name);
    const Bytes contents = FEDAGG_TRY(archive.Read(specs.size(), views.converted).In(label));
    specs.push_back({name, FEDAGG_TRY(AddArray(contents, views).In(label))});
  }
  views.schema = FEDAGG_TRY(Schema::Make(std::move(specs)));
  return views;
}

Status WriteNpy(const std::filesystem::path& path, const TensorViews& tensors) {
  FEDAGG_CHECK(tensors.values.size() == 1);
  const std::string header = NpyHeader(tensors.schema->tensors().front().type);
  return File::Replace(path, std::array{AsBytes(header), tensors.values.front()});
}

Status WriteNpz(const std::filesystem::path& path, const TensorViews& tensors, bool compress) {
  std::vector<std::string> headers;
  for (const TensorSpec& tensor : tensors.schema->tensors()) {
    headers.push_back(NpyHeader(tensor.type));
  }
  std::vector<ZipMember> members;
  for (size_t i = 0; const TensorSpec& tensor : tensors.schema->tensors()) {
    members.push_back(
        {tensor.name + std::string(kSuffix), {AsBytes(headers[i]), tensors.values[i]}});
    ++i;
  }
  return WriteZip(path, members, compress);
}

}  // namespace fedagg
