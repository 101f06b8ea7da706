#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace fedagg {

using Bytes = std::span<const std::byte>;

inline Bytes AsBytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view AsText(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// A view of bytes that lie in several pieces, as a message does when it comes off the network.
// The pieces, and the list of them, must outlive it.
class Rope {
 public:
  Rope() = default;
  explicit Rope(std::span<const Bytes> pieces);

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  // Removes and returns the first `count` bytes, which must be there.
  Rope Take(size_t count);
  std::byte TakeByte();

  // Removes and returns the first bytes that lie together. Some must be left.
  Bytes TakePiece();

  // `out` has exactly size() bytes.
  void CopyTo(std::span<std::byte> out) const;
  std::string ToString() const;

 private:
  const Bytes* piece_ = nullptr;
  size_t offset_ = 0;  // Into *piece_; may equal its size.
  size_t size_ = 0;
};

}  // namespace fedagg
