#include "server/transport/supernode/arrays.h"

#include <algorithm>

#include "core/tensor/npy.h"
#include "core/text/text.h"

namespace fedagg::supernode {
namespace {

// A piece that is read from a file should stay in the processor's cache until it has been copied.
constexpr size_t kPieceBytes = size_t{256} << 10;

// An npy file whose bytes are in the chunks of an array.
class ChunkedFile {
 public:
  explicit ChunkedFile(const fleet::ReceivedArray& array) : chunks_(array.chunks) {
    for (const fleet::StoredRange& chunk : chunks_) size_ += chunk.size;
  }

  size_t size() const { return size_; }

  // Calls `take` with each piece from `begin` to `end`, and with its offset from `begin`.
  Status ForEachPiece(size_t begin, size_t end, std::vector<std::byte>& scratch,
                      const std::function<void(size_t, Bytes)>& take) const {
    size_t chunk_begin = 0;
    for (const fleet::StoredRange& chunk : chunks_) {
      const size_t stop = std::min(end, chunk_begin + chunk.size);
      for (size_t at = std::max(begin, chunk_begin); at < stop; at += kPieceBytes) {
        const size_t offset = chunk.offset + at - chunk_begin;
        take(at - begin,
             FEDAGG_TRY(chunk.bytes->Read(offset, std::min(kPieceBytes, stop - at), scratch)));
      }
      chunk_begin += chunk.size;
    }
    return {};
  }

  Result<Buffer> Copy(size_t begin, size_t end, std::vector<std::byte>& scratch) const {
    Buffer copy = FEDAGG_TRY(Buffer::Allocate(end - begin));
    FEDAGG_TRY(ForEachPiece(begin, end, scratch, [&](size_t offset, Bytes piece) {
      std::ranges::copy(piece, &copy.bytes()[offset]);
    }));
    return copy;
  }

 private:
  std::span<const fleet::StoredRange> chunks_;
  size_t size_ = 0;
};

Result<NpyArray> ReadHeader(const ChunkedFile& file, std::vector<std::byte>& scratch) {
  const Buffer start = FEDAGG_TRY(file.Copy(0, std::min(file.size(), kMaxNpyPrefixBytes), scratch));
  return NpyArray::ParseHeader(start.bytes(), file.size());
}

Status WriteArray(const ChunkedFile& file, NpyArray array, size_t tensor, UploadSink& sink,
                  std::vector<std::byte>& scratch) {
  const auto write = [&](size_t offset, Bytes piece) {
    sink.Write(tensor, offset, Rope({&piece, 1}));
  };
  const size_t begin = file.size() - FEDAGG_TRY(array.type.ByteSize());
  if (!array.big_endian && !array.fortran_order) {
    return file.ForEachPiece(begin, file.size(), scratch, write);
  }
  const Buffer sent = FEDAGG_TRY(file.Copy(begin, file.size(), scratch));
  const Bytes values = sent.bytes();
  array.data = Rope({&values, 1});
  Buffer plain = FEDAGG_TRY(Buffer::Allocate(values.size()));
  FEDAGG_TRY(array.CopyTo(plain.bytes()));
  write(0, plain.bytes());
  return {};
}

}  // namespace

Result<Update> ReceiveArrays(std::span<const fleet::ReceivedArray> arrays,
                             const UploadTarget& target, TimePoint since) {
  std::vector<std::byte> scratch;
  std::vector<NpyArray> headers;
  std::vector<TensorSpec> specs;
  for (const fleet::ReceivedArray& array : arrays) {
    const std::string label = "tensor " + Truncate(array.name, 64);
    headers.push_back(FEDAGG_TRY(ReadHeader(ChunkedFile(array), scratch).In(label)));
    specs.push_back({array.name, headers.back().type});
  }
  const auto schema = FEDAGG_TRY(Schema::Make(std::move(specs)));
  UploadSink sink = FEDAGG_TRY(UploadSink::Open(target, schema));
  sink.Begin(FEDAGG_TRY(sink.Reserve(since)));
  for (size_t i = 0; i < arrays.size(); ++i) {
    FEDAGG_TRY(WriteArray(ChunkedFile(arrays[i]), headers[i], i, sink, scratch));
  }
  return std::move(sink).Seal();
}

}  // namespace fedagg::supernode
