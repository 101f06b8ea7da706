#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "core/base/result.h"
#include "core/base/rope.h"

namespace fedagg {

// The system's words for the current errno.
std::string ErrnoText();

// In the name of every file that is not yet complete, which only a crash leaves behind.
inline constexpr std::string_view kPartialMark = ".partial-";

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  int number() const { return number_; }

  // A path that leads to the same file for as long as the descriptor is open, in this process.
  std::filesystem::path PinnedPath() const { return fmt::format("/proc/self/fd/{}", number_); }

  // Gives the descriptor to the caller, who must close it.
  int Release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

// An open file. Every error names its path.
class File {
 public:
  static Result<File> OpenToRead(const std::filesystem::path& path);

  // Locks a folder against other processes until the result is destroyed, or this process dies.
  static Result<File> LockFolder(const std::filesystem::path& path);

  // Replaces the file with `pieces`. After a crash at any point it holds the old bytes or the new;
  // once this returns, the new ones are on disk.
  static Status Replace(const std::filesystem::path& path, std::span<const Bytes> pieces);
  static Status Replace(const std::filesystem::path& path, std::string_view text);

  // The same, for a library that writes a file itself. `write` gets a temporary path.
  static Status Replace(const std::filesystem::path& path,
                        const std::function<Status(const std::filesystem::path&)>& write);

  // The same for a secret: only the owner may read the file, from its first byte on.
  static Status ReplacePrivately(const std::filesystem::path& path, Bytes bytes);

  // The same with a copy of `source`. A later change to either file leaves the other as it is.
  static Status ReplaceWithCopy(const std::filesystem::path& path,
                                const std::filesystem::path& source);

  // The same with a hard link to `source`, or a copy if the file system has no links.
  static Status ReplaceWithLink(const std::filesystem::path& path,
                                const std::filesystem::path& source);

  // Makes a folder and its parents, on disk.
  static Status CreateFolder(const std::filesystem::path& path);

  // Adds `bytes` to the end, on disk. After an error the file is as it was.
  static Status Append(const std::filesystem::path& path, Bytes bytes);

  // The contents of a file or pipe, refused if longer than `limit` bytes.
  static Result<std::string> ReadAll(const std::filesystem::path& path, size_t limit);

  // True once the path by which it was opened leads to nothing, or to another file.
  bool HasLostItsPath() const;
  std::filesystem::path PinnedPath() const { return descriptor_.PinnedPath(); }

 private:
  File(Descriptor descriptor, std::filesystem::path path)
      : descriptor_(std::move(descriptor)), path_(std::move(path)) {}

  static Result<File> Open(const std::filesystem::path& path, int flags, unsigned mode = 0666);
  static Status SyncFolderOf(const std::filesystem::path& path);
  Result<uint64_t> Size() const;
  Status Write(std::span<const Bytes> pieces) const;
  Status CopyFrom(const File& source) const;
  Status Sync() const;
  Error Failure(std::string_view verb) const;

  Descriptor descriptor_;
  std::filesystem::path path_;
};

// False too if that cannot be found out.
bool Exists(const std::filesystem::path& path);

// Whether the path leads, through any symbolic links, to a regular file. Unlike a pipe, such a file
// can be read more than once. Also returns false if the path cannot be examined.
bool IsRegularFile(const std::filesystem::path& path);

// The running program's own file.
Result<std::filesystem::path> ProgramPath();

}  // namespace fedagg
