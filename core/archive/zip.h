#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/base/buffer.h"
#include "core/base/rope.h"

struct zip;  // NOLINT(readability-identifier-naming): libzip's.

namespace fedagg {

struct DiscardZip {
  void operator()(zip* archive) const;
};

// Reads a zip archive that is in memory. That memory must outlive the reader, and the bytes that
// the reader returns.
class ZipReader {
 public:
  // Fails, without reading the rest of the directory, if the archive has more than `max_members`.
  static Result<ZipReader> Open(Bytes file, size_t max_members);

  std::vector<std::string> Names() const;

  struct Start {
    std::string bytes;  // Not verified, because the checksum covers the whole member.
    uint64_t member_size;
  };

  // Returns up to `count` bytes from the start of a member. It does not inflate the rest.
  Result<Start> ReadStart(size_t index, size_t count) const;

  // Returns a member's contents after verifying their checksum. An uncompressed member is returned
  // as a view of the archive. A compressed member is inflated into a new entry of `storage`.
  Result<Bytes> Read(size_t index, std::vector<Buffer>& storage) const;

 private:
  struct Cursor;

  std::shared_ptr<Cursor> cursor_;
  std::unique_ptr<zip, DiscardZip> archive_;
};

struct ZipMember {
  std::string name;
  std::vector<Bytes> pieces;
};

// Returns a compressed archive. There must be at least one member.
Result<std::string> ZipInMemory(std::span<const ZipMember> members);

// Replaces `path` atomically. The same members always give the same bytes.
Status WriteZip(const std::filesystem::path& path, std::span<const ZipMember> members,
                bool compress);

}  // namespace fedagg
