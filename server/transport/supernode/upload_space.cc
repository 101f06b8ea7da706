#include "server/transport/supernode/upload_space.h"

#include <algorithm>

#include "core/text/units.h"

namespace fedagg::supernode {
namespace {

class BodyInMemory final : public StoredBody {
 public:
  // The caller has added `size` to the memory that is in use.
  BodyInMemory(SharedSpace& shared, size_t size)
      : shared_(shared), size_(size), bytes_(std::make_unique_for_overwrite<std::byte[]>(size)) {}
  ~BodyInMemory() override { shared_.memory_in_use -= size_; }

  Status Write(size_t offset, Bytes bytes) override {
    std::ranges::copy(bytes, &bytes_[offset]);
    return {};
  }

  Result<Bytes> Read(size_t offset, size_t size, std::vector<std::byte>&) const override {
    return Bytes(bytes_.get() + offset, size);
  }

 private:
  SharedSpace& shared_;
  size_t size_;
  std::unique_ptr<std::byte[]> bytes_;
};

class BodyInFile final : public StoredBody {
 public:
  BodyInFile(SharedSpace& shared, std::shared_ptr<const SpillFile> file, uint64_t start)
      : shared_(shared), file_(std::move(file)), start_(start) {}

  Status Write(size_t offset, Bytes bytes) override {
    Status written = file_->Write(start_ + offset, bytes);
    if (!written.ok()) shared_.on_out_of_space(written.error());
    return written;
  }

  Result<Bytes> Read(size_t offset, size_t size, std::vector<std::byte>& scratch) const override {
    if (scratch.size() < size) scratch.resize(size);
    FEDAGG_TRY(file_->Read(start_ + offset, {scratch.data(), size}));
    return Bytes(scratch.data(), size);
  }

 private:
  SharedSpace& shared_;
  std::shared_ptr<const SpillFile> file_;
  uint64_t start_;
};

}  // namespace

Result<std::shared_ptr<StoredBody>> UploadSpace::Reserve(size_t size) {
  const std::lock_guard lock(mutex_);
  reserved_bytes_ += size;
  if (reserved_bytes_ > max_bytes_) {
    return Fail("its reply is over the limit of {}", FormatSize(max_bytes_));
  }
  const size_t memory_in_use = shared_.memory_in_use += size;
  if (memory_in_use <= shared_.max_memory) {
    return std::make_shared<BodyInMemory>(shared_, size);
  }
  shared_.memory_in_use -= size;
  if (file_ == nullptr) {
    Result<SpillFile> file = SpillFile::Create(shared_.folder);
    if (!file.ok()) shared_.on_out_of_space(file.error());
    file_ = std::make_shared<const SpillFile>(FEDAGG_TRY(std::move(file)));
  }
  return std::make_shared<BodyInFile>(shared_, file_,
                                      std::exchange(file_bytes_, file_bytes_ + size));
}

}  // namespace fedagg::supernode
