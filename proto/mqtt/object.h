#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/net/s3/request.h"
#include "core/tensor/model.h"
#include "proto/native/federation.pb.h"

// A model in the store: a safetensors file with the tensors in the model's order, so that its
// values are the bytes of the native protocol. Its metadata has the checksum of each MiB of them as
// a chunk.
namespace fedagg::mqtt {

// The size of the header of any model of this schema.
Result<uint64_t> HeaderBytes(const std::shared_ptr<const Schema>& schema);

// It is read from the model where that lies.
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

// Gives an object's values as chunks, whose checksums are for the taker to check. It holds one.
struct ObjectReader {
  Status Read(const std::stop_token& stop) const;

  s3::Request get;  // Less its range.
  std::shared_ptr<const Schema> schema;
  uint64_t header_bytes;
  v1::Fetch fetch;                             // Its offset is where a chunk starts.
  std::function<Status(v1::Chunk&)> on_chunk;  // It may take the data.
};

// In order. Fails unless the header describes this schema.
Result<std::vector<uint64_t>> ChecksumsIn(std::string_view header,
                                          const std::shared_ptr<const Schema>& schema);

}  // namespace fedagg::mqtt
