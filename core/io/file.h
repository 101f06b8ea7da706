#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "core/base/result.h"
#include "core/base/rope.h"

namespace fedagg {

// Returns the system's message for the current errno.
std::string ErrnoText();

// The name of every temporary, incomplete file contains this text. Only a crash leaves such a file
// behind.
inline constexpr std::string_view kPartialMark = ".partial-";

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  int number() const { return number_; }

  // Returns a path to the open file that stays valid if the file is moved or deleted. It works only
  // in this process, and only while the descriptor is open.
  std::filesystem::path PinnedPath() const { return fmt::format("/proc/self/fd/{}", number_); }

  // Gives the descriptor to the caller, who must close it.
  int Release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

// An open file, and the operations that write files safely. Every error names the file's path.
class File {
 public:
  static Result<File> OpenToRead(const std::filesystem::path& path);

  // Locks a folder against other processes, until the returned File is destroyed or this process
  // dies.
  static Result<File> LockFolder(const std::filesystem::path& path);

  // Ends that lock, even if a child of a fork still has the descriptor.
  void Unlock() const;

  // Replaces the file atomically. After a crash at any point, the file holds either the old bytes
  // or the new bytes. When this returns success, the new bytes are on disk.
  static Status Replace(const std::filesystem::path& path, std::span<const Bytes> pieces);
  static Status Replace(const std::filesystem::path& path, std::string_view text);

  // Like Replace, for a library that writes the file itself. `write` must write to the temporary
  // path that it is given.
  static Status Replace(const std::filesystem::path& path,
                        const std::function<Status(const std::filesystem::path&)>& write);

  // Like Replace, for a secret. Only the owner can read the file, even while it is being written.
  static Status ReplacePrivately(const std::filesystem::path& path, Bytes bytes);

  // Replaces the file atomically with a copy of `source`. A later change to either file does not
  // affect the other file.
  static Status ReplaceWithCopy(const std::filesystem::path& path,
                                const std::filesystem::path& source);

  // Replaces the file atomically with a hard link to `source`, or with a copy if the file system
  // has no links.
  static Status ReplaceWithLink(const std::filesystem::path& path,
                                const std::filesystem::path& source);

  // Creates a folder and any missing parents, and syncs the new folder's entry to disk.
  static Status CreateFolder(const std::filesystem::path& path);

  // Appends `bytes` to the file, and syncs it to disk. After an error, the file has its old
  // contents.
  static Status Append(const std::filesystem::path& path, Bytes bytes);

  // Returns the contents of a file or a pipe. Fails if there are more than `limit` bytes.
  static Result<std::string> ReadAll(const std::filesystem::path& path, size_t limit);

  // Whether the path that this file was opened by now leads to nothing, or to a different file.
  bool WasMovedOrDeleted() const;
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

// Also returns false if the path cannot be examined.
bool Exists(const std::filesystem::path& path);

// Whether the path leads, through any symbolic links, to a regular file. Unlike a pipe, such a file
// can be read more than once. Also returns false if the path cannot be examined.
bool IsRegularFile(const std::filesystem::path& path);

// Returns the path of the running program's executable.
Result<std::filesystem::path> ProgramPath();

}  // namespace fedagg
