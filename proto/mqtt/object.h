#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/net/s3/request.h"
#include "core/tensor/model.h"
#include "proto/native/federation.pb.h"

// The format of a model in the store. An object is a safetensors file with the tensors in the
// model's order, so its values are the same bytes that the native protocol sends. Its metadata has
// a chunk checksum for each MiB of values.
namespace fedagg::mqtt {

// Returns the size of the header. It is the same for every model of this schema.
Result<uint64_t> HeaderBytes(const std::shared_ptr<const Schema>& schema);

// A model as the bytes of an object. The values are not copied: Slice points into the model.
class Object {
 public:
  static Result<Object> Of(std::shared_ptr<const Model> model);

  uint64_t header_bytes() const { return header_.size(); }
  uint64_t size() const;
  std::vector<Bytes> Slice(s3::Range range) const;

 private:
  Object(std::string header, std::shared_ptr<const Model> model)
      : header_(std::move(header)), model_(std::move(model)) {}

  std::string header_;
  std::shared_ptr<const Model> model_;
};

// Downloads an object, and passes its values on as chunks. The receiver must check each chunk's
// checksum. Only one chunk is in memory at a time.
struct ObjectReader {
  Status Read(const std::stop_token& stop) const;

  s3::Request get;  // The GET request, without a range.
  std::shared_ptr<const Schema> schema;
  uint64_t header_bytes;
  v1::Fetch fetch;                             // Its offset must be the start of a chunk.
  std::function<Status(v1::Chunk&)> on_chunk;  // It may move the data out of the chunk.
};

// Returns the chunks' checksums in order. Fails unless the header describes this schema.
Result<std::vector<uint64_t>> ChecksumsIn(std::string_view header,
                                          const std::shared_ptr<const Schema>& schema);

}  // namespace fedagg::mqtt
