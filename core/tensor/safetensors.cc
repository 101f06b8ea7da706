#include "core/tensor/safetensors.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include <nlohmann/json.hpp>

#include "core/io/file.h"
#include "core/io/mapped_file.h"
#include "core/tensor/header_limits.h"
#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

using nlohmann::json;

constexpr const char* kMetadata = "__metadata__";
constexpr const char* kVersionKey = "fedagg.version";
constexpr const char* kOrderKey = "fedagg.order";
constexpr const char* kComplexKey = "fedagg.complex128";
constexpr const char* kVoidKey = "fedagg.void8";
constexpr const char* kRoundKey = "fedagg.round";
constexpr const char* kVersion = "1";

struct Entry {
  TensorType type;
  uint64_t offset;  // Counted from the end of the header.
};
using Entries = std::map<std::string, Entry>;

constexpr size_t kMaxQuotedNameBytes = 256;

// If `text` is not JSON, the result is a value that is neither an object nor an array.
Result<json> Parse(std::string_view text, const JsonLimits& limits) {
  return json::parse(FEDAGG_TRY(WithinJsonLimits(text, limits)), nullptr, false);
}

const json& Member(const json& object, const char* key) {
  static const json absent;
  const auto member = object.find(key);
  return member == object.end() ? absent : *member;
}

bool IsListOfSizes(const json& value) {
  return value.is_array() && std::ranges::all_of(value, &json::is_number_unsigned);
}

Result<std::string_view> HeaderOf(Bytes file) {
  const std::string_view text = AsText(file);
  if (!LooksLikeSafetensors(file)) {
    const bool other_format =
        text.starts_with("PK") || text.starts_with("\x80") || text.starts_with("\x93NUMPY");
    return Fail(
        "not a safetensors file{}",
        other_format ? ", but a NumPy or PyTorch one: save it with the safetensors package" : "");
  }
  uint64_t size = 0;
  text.copy(reinterpret_cast<char*>(&size), sizeof size);
  if (size > kMaxSafetensorsHeaderBytes) {
    return Fail("the header is over the limit of {}", FormatSize(kMaxSafetensorsHeaderBytes));
  }
  if (size > file.size() - sizeof size) return Fail("the file is cut short, inside its header");
  return text.substr(sizeof size, size);
}

Result<Entry> ParseEntry(const json& entry) {
  const json& dtype = Member(entry, "dtype");
  const json& shape = Member(entry, "shape");
  const json& offsets = Member(entry, "data_offsets");
  if (!dtype.is_string() || !IsListOfSizes(shape) || !IsListOfSizes(offsets) ||
      offsets.size() != 2) {
    return Fail("its entry needs a dtype, a shape and two data_offsets");
  }
  const auto code = dtype.get<std::string>();
  const auto* info = std::ranges::find(kDTypes, code, &DTypeInfo::safetensors);
  if (info == kDTypes.end()) return Fail("dtype {} is not supported", Truncate(code, 16));

  TensorType type{info->dtype, shape.get<Shape>()};
  const size_t size = FEDAGG_TRY(type.ByteSize());
  const auto begin = offsets[0].get<uint64_t>();
  const auto end = offsets[1].get<uint64_t>();
  if (end < begin || end - begin != size) {
    return Fail("{} takes {} bytes, but its offsets are {} and {}", type.ToString(), size, begin,
                end);
  }
  return Entry{std::move(type), begin};
}

// The tensors must cover the data exactly, without gaps or overlaps. So a header cannot describe a
// model that is larger than the file.
Result<Entries> ParseEntries(const json& header, uint64_t data_size) {
  Entries entries;
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  for (const auto& [name, value] : header.items()) {
    if (name == kMetadata) continue;
    const std::string label = fmt::format("tensor '{}'", Truncate(name, kMaxQuotedNameBytes));
    Entry entry = FEDAGG_TRY(ParseEntry(value).In(label));
    extents.emplace_back(entry.offset, *entry.type.ByteSize());
    entries.emplace(name, std::move(entry));
  }
  std::ranges::sort(extents);
  uint64_t end = 0;
  for (const auto& [offset, size] : extents) {
    if (offset != end) return Fail("tensors overlap or leave a gap, at data offset {}", offset);
    end += size;
  }
  if (end != data_size) {
    return Fail("the header describes {} bytes of data, but the file holds {}", end, data_size);
  }
  return entries;
}

// Returns the tensor names that the metadata lists under `key`.
Result<std::vector<std::string>> ListedNames(const json& metadata, const char* key,
                                             const Entries& entries) {
  const json& record = Member(metadata, key);
  if (record.is_null()) return std::vector<std::string>();
  const std::string* const text = record.get_ptr<const std::string*>();
  const json list =
      FEDAGG_TRY(Parse(text != nullptr ? std::string_view(*text) : "", kTensorListLimits).In(key));
  if (!list.is_array() || !std::ranges::all_of(list, &json::is_string)) {
    return Fail("the metadata's {} is not a JSON list of names", key);
  }
  auto names = list.get<std::vector<std::string>>();
  for (const std::string& name : names) {
    if (entries.contains(name)) continue;
    return Fail("{} names '{}', which is absent", key, Truncate(name, kMaxQuotedNameBytes));
  }
  return names;
}

Status RestoreComplex128(const json& metadata, Entries& entries) {
  for (const std::string& name : FEDAGG_TRY(ListedNames(metadata, kComplexKey, entries))) {
    auto& [dtype, shape] = entries.at(name).type;
    if (dtype != DType::kF64 || shape.empty() || shape.back() != 2) {
      return Fail("{} names '{}', which holds no pairs of float64", kComplexKey, name);
    }
    dtype = DType::kC128;
    shape.pop_back();
  }
  return {};
}

Status RestoreVoid8(const json& metadata, Entries& entries) {
  for (const std::string& name : FEDAGG_TRY(ListedNames(metadata, kVoidKey, entries))) {
    DType& dtype = entries.at(name).type.dtype;
    if (dtype != DType::kU8) return Fail("{} names '{}', which is not uint8", kVoidKey, name);
    dtype = DType::kVoid8;
  }
  return {};
}

// Returns the tensors' names in order. Returns nothing if the file records no order and the names
// imply none.
Result<std::optional<std::vector<std::string>>> Order(const json& metadata,
                                                      const Entries& entries) {
  if (!Member(metadata, kOrderKey).is_null()) {
    auto listed = FEDAGG_TRY(ListedNames(metadata, kOrderKey, entries));
    if (listed.size() == entries.size()) return listed;
    return Fail("{} lists {}, but there are {}", kOrderKey, Pluralize(listed.size(), "tensor"),
                entries.size());
  }
  if (entries.size() == 1) return std::vector{entries.begin()->first};
  std::vector<std::string> names(entries.size());
  for (size_t i = 0; i < names.size(); ++i) names[i] = std::to_string(i);
  if (std::ranges::all_of(names, [&](const auto& name) { return entries.contains(name); })) {
    return names;
  }
  return std::nullopt;
}

}  // namespace

Result<SealedModel> ToModel(const TensorViews& views) {
  Model model = FEDAGG_TRY(Model::Allocate(views.schema));
  for (size_t i = 0; i < views.values.size(); ++i) {
    std::ranges::copy(views.values[i], model.tensor(i).begin());
  }
  return Seal(std::move(model), Infinities::kAllowed);
}

bool LooksLikeSafetensors(Bytes file) {
  const std::string_view text = AsText(file).substr(0, kMaxSafetensorsHeaderBytes);
  const size_t start = text.find_first_not_of(" \t\r\n", sizeof(uint64_t));
  return start != std::string_view::npos && text[start] == '{';
}

Result<TensorViews> ParseSafetensors(Bytes file) {
  const std::string_view text = FEDAGG_TRY(HeaderOf(file));
  const json header = FEDAGG_TRY(Parse(text, kSafetensorsHeaderLimits).In("the header"));
  if (!header.is_object()) return Fail("the header is not a JSON object");
  const json& metadata = Member(header, kMetadata);
  if (const json& version = Member(metadata, kVersionKey);
      !version.is_null() && version != kVersion) {
    return Fail("{} is not {}: a newer fedagg wrote this file", kVersionKey, kVersion);
  }

  const Bytes data = file.subspan(sizeof(uint64_t) + text.size());
  Entries entries = FEDAGG_TRY(ParseEntries(header, data.size()));
  FEDAGG_TRY(RestoreComplex128(metadata, entries));
  FEDAGG_TRY(RestoreVoid8(metadata, entries));
  auto names = FEDAGG_TRY(Order(metadata, entries));
  const TensorOrder order = names ? TensorOrder::kKnown : TensorOrder::kUnknown;
  TensorViews views;
  if (!names) {
    names.emplace();
    for (const auto& [name, entry] : entries) names->push_back(name);
  }
  std::vector<TensorSpec> tensors;
  for (const std::string& name : *names) {
    const Entry& entry = entries.at(name);
    tensors.push_back({name, entry.type});
    views.values.push_back(data.subspan(entry.offset, *entry.type.ByteSize()));
  }
  views.schema = FEDAGG_TRY(Schema::Make(std::move(tensors), order));
  for (const auto& [key, value] : metadata.items()) {
    if (value.is_string() && !key.starts_with("fedagg.")) views.metadata[key] = value;
  }
  return views;
}

Result<SealedModel> ReadSafetensors(const std::filesystem::path& path) {
  const MappedFile file = FEDAGG_TRY(MappedFile::Open(path));
  const TensorViews views = FEDAGG_TRY(ParseSafetensors(file.bytes()).In(path.string()));
  if (!views.schema->ordered()) {
    return Fail("{}: the file does not record the order of its tensors. {}", path.string(),
                kOrderAdvice);
  }
  return ToModel(views).In(path.string());
}

Status WriteSafetensors(const std::filesystem::path& path, const Model& model, uint64_t round,
                        std::map<std::string, std::string> metadata) {
  TensorViews views = TensorViews::Of(model);
  views.metadata = std::move(metadata);
  views.metadata[kRoundKey] = std::to_string(round);
  return WriteSafetensors(path, views);
}

Status CheckSafetensorsNames(const Schema& schema) {
  for (const TensorSpec& tensor : schema.tensors()) {
    if (tensor.name == kMetadata || !IsUtf8(tensor.name)) {
      return Fail("a .safetensors file cannot hold a tensor named '{}'", tensor.name);
    }
  }
  return {};
}

Result<std::string> SafetensorsHeader(const TensorViews& views, std::span<const size_t> layout) {
  FEDAGG_TRY(CheckSafetensorsNames(*views.schema));
  const auto tensors = views.schema->tensors();
  json order = json::array();
  for (const TensorSpec& tensor : tensors) order.push_back(tensor.name);
  json header;
  header[kMetadata] = views.metadata;
  header[kMetadata][kVersionKey] = kVersion;
  if (views.schema->ordered()) header[kMetadata][kOrderKey] = order.dump();
  json complex = json::array();
  json voids = json::array();
  uint64_t offset = 0;
  for (const size_t i : layout) {
    TensorType stored = tensors[i].type;
    if (stored.dtype == DType::kC128) {
      complex.push_back(tensors[i].name);
      stored.dtype = DType::kF64;
      stored.shape.push_back(2);
    } else if (stored.dtype == DType::kVoid8) {
      voids.push_back(tensors[i].name);
      stored.dtype = DType::kU8;
    }
    const uint64_t begin = std::exchange(offset, offset + views.schema->extent(i).size);
    header[tensors[i].name] = {{"dtype", Info(stored.dtype).safetensors},
                               {"shape", stored.shape},
                               {"data_offsets", {begin, offset}}};
  }
  if (!complex.empty()) header[kMetadata][kComplexKey] = complex.dump();
  if (!voids.empty()) header[kMetadata][kVoidKey] = voids.dump();
  std::string text = header.dump();
  text.resize(RoundUp(text.size(), 8), ' ');
  const uint64_t size = text.size();
  return text.insert(0, AsText(std::as_bytes(std::span(&size, 1))));
}

Status WriteSafetensors(const std::filesystem::path& path, const TensorViews& views) {
  // The format allows no padding, so the widest dtypes go first. That keeps every tensor aligned.
  const auto tensors = views.schema->tensors();
  std::vector<size_t> widest_first(tensors.size());
  std::iota(widest_first.begin(), widest_first.end(), 0);
  std::ranges::stable_sort(widest_first, std::greater(),
                           [&](size_t i) { return SizeOf(tensors[i].type.dtype); });
  const std::string header = FEDAGG_TRY(SafetensorsHeader(views, widest_first));
  std::vector<Bytes> pieces = {AsBytes(header)};
  for (const size_t i : widest_first) pieces.push_back(views.values[i]);
  return File::Replace(path, pieces);
}

}  // namespace fedagg
