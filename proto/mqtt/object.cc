#include "proto/mqtt/object.h"

#include <algorithm>
#include <numeric>

#include <nlohmann/json.hpp>

#include "core/base/checksum.h"
#include "core/tensor/header_limits.h"
#include "core/tensor/safetensors.h"
#include "core/text/text.h"
#include "proto/native/transfer.h"

namespace fedagg::mqtt {
namespace {

using native::kMaxChunkBytes;
using native::WireSize;

constexpr const char* kChecksumsKey = "fedagg.checksums";
constexpr size_t kDigits = 16;

size_t CountChunks(const Schema& schema) { return CeilDiv(WireSize(schema), kMaxChunkBytes); }

Result<std::string> Header(const std::shared_ptr<const Schema>& schema, std::string checksums) {
  std::vector<size_t> layout(schema->tensors().size());
  std::iota(layout.begin(), layout.end(), 0);
  // An object always records an order of its tensors, which is the order of its bytes.
  const auto ordered =
      FEDAGG_TRY(Schema::Make({schema->tensors().begin(), schema->tensors().end()}));
  return SafetensorsHeader({.schema = ordered, .metadata = {{kChecksumsKey, std::move(checksums)}}},
                           layout);
}

std::string Checksums(const Model& model) {
  std::string digits;
  for (native::Cursor cursor(model.schema()); cursor.left() > 0;) {
    const uint64_t offset = cursor.offset();
    const std::vector<Bytes> pieces = cursor.Read(model, std::min(kMaxChunkBytes, cursor.left()));
    digits += fmt::format("{:016x}", Checksum(Rope(pieces), offset));
  }
  return digits;
}

Result<nlohmann::json> Parse(std::string_view header) {
  header.remove_prefix(std::min(header.size(), sizeof(uint64_t)));
  header = FEDAGG_TRY(WithinJsonLimits(header, kSafetensorsHeaderLimits).In("the object's header"));
  return nlohmann::json::parse(header, nullptr, false);
}

// Splits the bytes of an object into its header and its chunks, as the bytes arrive.
class ObjectSplitter {
 public:
  explicit ObjectSplitter(const ObjectReader& reader) : reader_(reader) {}

  Status Take(Bytes bytes) {
    std::string_view text = AsText(bytes);
    const auto fill = [&](std::string& target, uint64_t size) {
      const std::string_view part = text.substr(0, size - target.size());
      target.reserve(size);
      target += part;
      text.remove_prefix(part.size());
      return target.size() == size;
    };
    if (header_.size() < reader_.header_bytes && fill(header_, reader_.header_bytes)) {
      checksums_ = FEDAGG_TRY(ChecksumsIn(header_, reader_.schema));
    }
    while (!text.empty() &&
           fill(*chunk_.mutable_data(), std::min(kMaxChunkBytes, size_ - offset_))) {
      chunk_.set_task(reader_.fetch.task());
      chunk_.set_offset(offset_);
      chunk_.set_checksum(checksums_[offset_ / kMaxChunkBytes]);
      offset_ += chunk_.data().size();
      FEDAGG_TRY(reader_.on_chunk(chunk_));
      chunk_.clear_data();
    }
    return {};
  }

 private:
  const ObjectReader& reader_;
  const uint64_t size_ = WireSize(*reader_.schema);
  uint64_t offset_ = reader_.fetch.offset();
  std::string header_;
  std::vector<uint64_t> checksums_;
  v1::Chunk chunk_;
};

}  // namespace

Result<uint64_t> HeaderBytes(const std::shared_ptr<const Schema>& schema) {
  return FEDAGG_TRY(Header(schema, std::string(kDigits * CountChunks(*schema), '0'))).size();
}

Result<std::vector<uint64_t>> ChecksumsIn(std::string_view header,
                                          const std::shared_ptr<const Schema>& schema) {
  const nlohmann::json found = FEDAGG_TRY(Parse(header));
  const nlohmann::json::json_pointer place(fmt::format("/__metadata__/{}", kChecksumsKey));
  const std::string digits =
      found.contains(place) && found[place].is_string() ? found[place].get<std::string>() : "";
  if (digits.size() != kDigits * CountChunks(*schema))
    return Fail("the object's header lacks its checksums");
  std::vector<uint64_t> checksums;
  for (size_t at = 0; at < digits.size(); at += kDigits) {
    const auto checksum = ParseNumber<uint64_t>(std::string_view(digits).substr(at, kDigits), 16);
    if (!checksum) return Fail("the object's header has a checksum that is not hexadecimal");
    checksums.push_back(*checksum);
  }
  const std::string expected = FEDAGG_TRY(Header(schema, digits));
  if (found != FEDAGG_TRY(Parse(expected)))
    return Fail("the object does not hold the tensors that were announced");
  return checksums;
}

Result<Object> Object::Of(std::shared_ptr<const Model> model) {
  std::string header = FEDAGG_TRY(Header(model->shared_schema(), Checksums(*model)));
  return Object(std::move(header), std::move(model));
}

uint64_t Object::size() const { return header_.size() + WireSize(model_->schema()); }

std::vector<Bytes> Object::Slice(s3::Range range) const {
  const uint64_t values = header_.size();
  native::Cursor cursor(model_->schema());
  cursor.Read(*model_, std::max(range.begin, values) - values);
  std::vector<Bytes> pieces =
      cursor.Read(*model_, std::max(range.end, values) - std::max(range.begin, values));
  if (range.begin < values) {
    pieces.insert(pieces.begin(),
                  AsBytes(header_).first(std::min(range.end, values)).subspan(range.begin));
  }
  return pieces;
}

Status ObjectReader::Read(const std::stop_token& stop) const {
  if (header_bytes == 0 || header_bytes > kMaxSafetensorsHeaderBytes ||
      fetch.offset() % kMaxChunkBytes != 0) {
    return Fail("an object cannot be read from byte {}, after a header of {}", fetch.offset(),
                header_bytes);
  }
  ObjectSplitter splitter(*this);
  const auto read = [&](s3::Range range) {
    s3::Request request = get;
    request.range = range;
    request.on_data = [&](Bytes bytes) { return splitter.Take(bytes); };
    return request.Send(stop);
  };
  if (fetch.offset() > 0) FEDAGG_TRY(read({0, header_bytes}));
  FEDAGG_TRY(read(
      {fetch.offset() > 0 ? header_bytes + fetch.offset() : 0, header_bytes + WireSize(*schema)}));
  return {};
}

}  // namespace fedagg::mqtt
