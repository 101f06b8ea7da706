#include "core/base/rope.h"

#include <algorithm>

#include "core/base/check.h"

namespace fedagg {

Rope::Rope(std::span<const Bytes> pieces) : piece_(pieces.data()) {
  for (const Bytes piece : pieces) size_ += piece.size();
}

Rope Rope::Take(size_t count) {
  FEDAGG_CHECK(count <= size_);
  Rope front = *this;
  front.size_ = count;
  if (count == 0) return front;
  size_ -= count;
  offset_ += count;
  while (offset_ > piece_->size()) offset_ -= piece_++->size();
  return front;
}

std::byte Rope::TakeByte() {
  Take(1);
  return (*piece_)[offset_ - 1];
}

Bytes Rope::TakePiece() {
  FEDAGG_CHECK(size_ > 0);
  for (; offset_ == piece_->size(); offset_ = 0) ++piece_;
  const Bytes piece = piece_->subspan(offset_, std::min(size_, piece_->size() - offset_));
  Take(piece.size());
  return piece;
}

void Rope::CopyTo(std::span<std::byte> out) const {
  FEDAGG_CHECK(out.size() == size_);
  size_t offset = offset_;
  for (const Bytes* piece = piece_; !out.empty(); ++piece, offset = 0) {
    const size_t count = std::min(piece->size() - offset, out.size());
    std::copy_n(piece->data() + offset, count, out.data());
    out = out.subspan(count);
  }
}

std::string Rope::ToString() const {
  std::string text(size_, '\0');
  CopyTo(std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace fedagg
