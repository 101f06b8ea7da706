#include "core/model_files/numpy_files.h"

#include <array>

#include "core/archive/zip.h"
#include "core/io/file.h"
#include "core/tensor/npy.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

constexpr std::string_view kSuffix = ".npy";

bool IsArchive(Bytes file) { return AsText(file).starts_with("PK"); }

std::string LabelOf(std::string_view name) { return fmt::format("array '{}'", name); }

Result<std::vector<TensorSpec>> ListArrays(const ZipReader& archive) {
  const std::vector<std::string> members = archive.Names();
  for (const std::string& member : members) {
    if (member.ends_with(".pkl")) return Fail("this is a PyTorch checkpoint, {}", kPickleAdvice);
  }
  std::vector<TensorSpec> specs;
  for (const std::string& member : members) {
    if (!member.ends_with(kSuffix)) {
      return Fail("not an npz file: it holds '{}', which is no array", Truncate(member, 64));
    }
    const std::string name = member.substr(0, member.size() - kSuffix.size());
    const std::string label = LabelOf(name);
    const auto [start, size] =
        FEDAGG_TRY(archive.ReadStart(specs.size(), kMaxNpyPrefixBytes).In(label));
    TensorType type = FEDAGG_TRY(ReadNpyType(AsBytes(start), size).In(label));
    specs.push_back({name, std::move(type)});
  }
  return specs;
}

// Adds the values of the schema's next tensor to `views`.
Status AddArray(Bytes file, TensorViews& views) {
  const NpyArray array = FEDAGG_TRY(NpyArray::Parse(Rope({&file, 1})));
  if (array.type != views.schema->tensors()[views.values.size()].type) {
    return Fail("the file changed while it was read");
  }
  if (array.big_endian || array.fortran_order) {
    Buffer& copy = views.converted.emplace_back(FEDAGG_TRY(Buffer::Allocate(array.data.size())));
    FEDAGG_TRY(array.CopyTo(copy.bytes()));
    file = copy.bytes();
  }
  views.values.push_back(file.last(array.data.size()));
  return {};
}

}  // namespace

Result<std::shared_ptr<const Schema>> ReadNumpySchema(Bytes file) {
  if (IsArchive(file)) {
    const ZipReader archive = FEDAGG_TRY(ZipReader::Open(file, kMaxTensors));
    return Schema::Make(FEDAGG_TRY(ListArrays(archive)));
  }
  const TensorType type = FEDAGG_TRY(ReadNpyType(file, file.size()));
  return Schema::Make({{"0", type}});
}

Result<TensorViews> ReadNumpyValues(Bytes file, std::shared_ptr<const Schema> schema) {
  TensorViews views{std::move(schema)};
  if (!IsArchive(file)) {
    FEDAGG_TRY(AddArray(file, views));
    return views;
  }
  const ZipReader archive = FEDAGG_TRY(ZipReader::Open(file, kMaxTensors));
  for (const TensorSpec& tensor : views.schema->tensors()) {
    const std::string label = LabelOf(tensor.name);
    const Bytes contents = FEDAGG_TRY(archive.Read(views.values.size(), views.converted).In(label));
    FEDAGG_TRY(AddArray(contents, views).In(label));
  }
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
