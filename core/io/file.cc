#include "core/io/file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "core/text/units.h"

namespace fedagg {

namespace fs = std::filesystem;

namespace {

// Copies as much of the start of `source` as it can, and returns the number of bytes copied. The
// disk reads the bytes directly from the source's cached pages, so the CPU copies nothing. Some
// file systems do not allow this, so a failure is not an error. The caller copies the rest.
off_t CopyWithDirectIo(int source, int target, uint64_t size) {
  constexpr off_t kStep = off_t{4} << 20;
  const int flags = fcntl(target, F_GETFL);
  if (fcntl(target, F_SETFL, flags | O_DIRECT) != 0) return 0;
  off_t copied = 0;
  for (; std::cmp_less_equal(copied + kStep, size); copied += kStep) {
    void* const pages = mmap(nullptr, kStep, PROT_READ, MAP_SHARED | MAP_POPULATE, source, copied);
    if (pages == MAP_FAILED) break;
    const bool is_written = pwrite(target, pages, kStep, copied) == kStep;
    munmap(pages, kStep);
    if (!is_written) break;
  }
  fcntl(target, F_SETFL, flags);
  return copied;
}

}  // namespace

std::string ErrnoText() { return std::generic_category().message(errno); }

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Result<File> File::Open(const fs::path& path, int flags, unsigned mode) {
  const int number = open(path.c_str(), flags | O_CLOEXEC, mode);
  if (number < 0) return Fail("cannot open {}: {}", path.string(), ErrnoText());
  return File(Descriptor(number), path);
}

Result<File> File::OpenToRead(const fs::path& path) { return Open(path, O_RDONLY); }

Result<File> File::LockFolder(const fs::path& path) {
  File folder = FEDAGG_TRY(Open(path, O_RDONLY | O_DIRECTORY));
  // Any other error means that the file system has no locks. The program can still run there.
  if (flock(folder.descriptor_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return Fail("{} is in use by another process", path.string());
  }
  return folder;
}

void File::Unlock() const { flock(descriptor_.number(), LOCK_UN); }

Status File::Replace(const fs::path& path, std::span<const Bytes> pieces) {
  return Replace(path, [&](const fs::path& partial) -> Status {
    return FEDAGG_TRY(Open(partial, O_WRONLY | O_CREAT | O_TRUNC)).Write(pieces);
  });
}

Status File::Replace(const fs::path& path, std::string_view text) {
  const Bytes bytes = AsBytes(text);
  return Replace(path, {&bytes, 1});
}

Status File::Replace(const fs::path& path, const std::function<Status(const fs::path&)>& write) {
  // The temporary name is random, so that two writers at the same time cannot mix their bytes.
  const fs::path partial =
      fmt::format("{}{}{:08x}", path.string(), kPartialMark, std::random_device()());
  const auto write_and_rename = [&]() -> Status {
    FEDAGG_TRY(write(partial));
    const File file = FEDAGG_TRY(OpenToRead(partial));
    FEDAGG_TRY(file.Sync());
    if (rename(partial.c_str(), path.c_str()) != 0) return file.Failure("rename");
    return {};
  };
  Status status = write_and_rename();
  if (status.ok()) return SyncFolderOf(path);
  unlink(partial.c_str());
  return status;
}

Status File::ReplacePrivately(const fs::path& path, Bytes bytes) {
  return Replace(path, [&](const fs::path& partial) -> Status {
    return FEDAGG_TRY(Open(partial, O_WRONLY | O_CREAT | O_EXCL, 0600)).Write({&bytes, 1});
  });
}

Status File::ReplaceWithCopy(const fs::path& path, const fs::path& source) {
  return Replace(path, [&](const fs::path& partial) -> Status {
    const File original = FEDAGG_TRY(OpenToRead(source));
    return FEDAGG_TRY(Open(partial, O_WRONLY | O_CREAT | O_TRUNC)).CopyFrom(original);
  });
}

Status File::ReplaceWithLink(const fs::path& path, const fs::path& source) {
  std::error_code error;
  // If both names were links to the same file, rename() would do nothing and leave the temporary
  // link behind.
  if (fs::equivalent(path, source, error)) return {};
  return Replace(path, [&](const fs::path& partial) -> Status {
    if (link(source.c_str(), partial.c_str()) == 0 || fs::copy_file(source, partial, error)) {
      return {};
    }
    return Fail("cannot copy {} to {}: {}", source.string(), path.string(), error.message());
  });
}

Status File::CreateFolder(const fs::path& path) {
  std::error_code error;
  const bool created = fs::create_directories(path, error);
  if (error) return Fail("cannot create {}: {}", path.string(), error.message());
  return created ? SyncFolderOf(path / ".." / ".") : Status();
}

Status File::Append(const fs::path& path, Bytes bytes) {
  const File file = FEDAGG_TRY(Open(path, O_WRONLY | O_CREAT | O_APPEND));
  const uint64_t size = FEDAGG_TRY(file.Size());
  Status status = file.Write({&bytes, 1});
  if (status.ok()) status = file.Sync();
  if (status.ok()) return size == 0 ? SyncFolderOf(path) : status;
  if (ftruncate(file.descriptor_.number(), static_cast<off_t>(size)) != 0) {
    return Fail("{}; its end may be incomplete", status.error().message);
  }
  return status;
}

Result<std::string> File::ReadAll(const fs::path& path, size_t limit) {
  const File file = FEDAGG_TRY(OpenToRead(path));
  // Pipes and the files of /proc report no size, so the loop also counts the bytes that it reads.
  std::error_code no_size;
  const bool may_fit = fs::file_size(path, no_size) <= limit || no_size;
  std::string contents;
  std::array<char, 16384> block;
  while (may_fit && contents.size() <= limit) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(read(file.descriptor_.number(), block.data(), block.size()));
    if (count < 0) return file.Failure("read");
    if (count == 0) return contents;
    contents.append(block.data(), count);
  }
  return Fail("{} is over the limit of {}", path.string(), FormatSize(limit));
}

bool File::WasMovedOrDeleted() const {
  struct stat own{};
  struct stat named{};
  if (stat(path_.c_str(), &named) != 0) return errno == ENOENT || errno == ENOTDIR;
  return fstat(descriptor_.number(), &own) == 0 &&
         (own.st_dev != named.st_dev || own.st_ino != named.st_ino);
}

Result<uint64_t> File::Size() const {
  struct stat status{};
  if (fstat(descriptor_.number(), &status) != 0) return Failure("inspect");
  return static_cast<uint64_t>(status.st_size);
}

Status File::SyncFolderOf(const fs::path& path) {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  return FEDAGG_TRY(Open(folder, O_RDONLY | O_DIRECTORY)).Sync();
}

Status File::Write(std::span<const Bytes> pieces) const {
  // After each step the disk starts on the new bytes, while the next step is copied to the cache.
  constexpr size_t kStep = size_t{4} << 20;
  size_t unstarted = 0;
  for (Bytes piece : pieces) {
    while (!piece.empty()) {
      const size_t size = std::min(piece.size(), kStep - unstarted);
      const ssize_t count = TEMP_FAILURE_RETRY(write(descriptor_.number(), piece.data(), size));
      if (count < 0) return Failure("write");
      piece = piece.subspan(count);
      unstarted = (unstarted + count) % kStep;
      // This is only a hint. If the disk fails, Sync reports it.
      if (unstarted == 0) sync_file_range(descriptor_.number(), 0, 0, SYNC_FILE_RANGE_WRITE);
    }
  }
  return {};
}

Status File::CopyFrom(const File& source) const {
  const int from = source.descriptor_.number(), to = descriptor_.number();
  // Some file systems can share blocks between two files until one file changes. Then nothing needs
  // to be copied.
  if (ioctl(to, FICLONE, from) == 0) return {};
  off_t offset = CopyWithDirectIo(from, to, FEDAGG_TRY(source.Size()));
  if (lseek(to, offset, SEEK_SET) < 0) return Failure("write");
  constexpr size_t kStep = size_t{1} << 30;
  for (;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(sendfile(to, from, &offset, kStep));
    if (count < 0) return Failure("write");
    if (count == 0) return {};
  }
}

Status File::Sync() const {
  if (fsync(descriptor_.number()) != 0) return Failure("sync");
  return {};
}

Error File::Failure(std::string_view verb) const {
  const std::string cause = ErrnoText();
  return Fail("cannot {} {}: {}", verb, path_.string(), cause);
}

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool IsRegularFile(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

Result<fs::path> ProgramPath() {
  std::error_code error;
  fs::path path = fs::read_symlink("/proc/self/exe", error);
  if (error) return Fail("cannot find this program through /proc/self/exe: {}", error.message());
  return path;
}

}  // namespace fedagg
