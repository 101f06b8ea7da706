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

// A view of bytes that are stored in several pieces, such as a message from the network. The
// pieces, and the list of the pieces, must outlive the rope.
class Rope {
 public:
  Rope() = default;
  explicit Rope(std::span<const Bytes> pieces);

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  // Removes and returns the first `count` bytes. The rope must have at least that many.
  Rope Take(size_t count);
  std::byte TakeByte();

  // Removes and returns the first contiguous piece. The rope must not be empty.
  Bytes TakePiece();

  // `out` must have exactly size() bytes.
  void CopyTo(std::span<std::byte> out) const;
  std::string ToString() const;

 private:
  const Bytes* piece_ = nullptr;
  size_t offset_ = 0;  // The position in *piece_. It may equal that piece's size.
  size_t size_ = 0;
};

}  // namespace fedagg
