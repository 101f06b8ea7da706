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

// A zip archive in memory, which must outlive the reader and what it returns.
class ZipReader {
 public:
  // It stops reading the archive's directory once that lists more than `max_members`.
  static Result<ZipReader> Open(Bytes file, size_t max_members);

  std::vector<std::string> Names() const;

  struct Start {
    std::string bytes;  // Not verified, since a checksum covers the whole member.
    uint64_t member_size;
  };

  // Up to `count` bytes from the start of a member. The rest is not inflated.
  Result<Start> ReadStart(size_t index, size_t count) const;

  // A member whose checksum is right: where it lies, or else inflated into a new entry of
  // `storage`.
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

// Replaces `path` atomically. The same members always give the same bytes.
Status WriteZip(const std::filesystem::path& path, std::span<const ZipMember> members,
                bool compress);

}  // namespace fedagg
