#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <grpcpp/support/byte_buffer.h>

#include "core/base/shared_bytes.h"

// Passes bytes to gRPC, and takes them from gRPC, without a copy.
namespace fedagg {

// Returns a buffer that holds `header` and then `body`. gRPC keeps the owner of `body` until it has
// sent the bytes, or until the call is cancelled.
inline grpc::ByteBuffer ToGrpcBuffer(const std::string& header, const SharedBytes& body = {}) {
  using Owner = std::shared_ptr<const void>;
  std::vector<grpc::Slice> slices = {grpc::Slice(header)};
  for (const Bytes piece : body.pieces) {
    slices.emplace_back(
        const_cast<std::byte*>(piece.data()), piece.size(),
        [](void* owner) { delete static_cast<Owner*>(owner); }, new Owner(body.owner));
  }
  return {slices.data(), slices.size()};
}

// Returns the bytes of `buffer`, or nothing if they cannot be read. They may outlive the buffer.
inline std::optional<SharedBytes> FromGrpcBuffer(const grpc::ByteBuffer& buffer) {
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  if (!buffer.Dump(slices.get()).ok()) return std::nullopt;
  SharedBytes bytes{.owner = slices};
  bytes.pieces.reserve(slices->size());
  for (const grpc::Slice& slice : *slices) {
    bytes.pieces.push_back(std::as_bytes(std::span(slice.begin(), slice.size())));
  }
  return bytes;
}

}  // namespace fedagg
