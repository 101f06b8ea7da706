#include "core/io/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/io/file.h"

namespace fedagg {

Result<MappedFile> MappedFile::Open(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would block until the pipe has a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) {
    return Fail("cannot open {}: {}", path.string(), ErrnoText());
  }
  if (S_ISDIR(status.st_mode)) return Fail("{} is a folder", path.string());
  if (!S_ISREG(status.st_mode)) return Fail("{} is not a regular file", path.string());
  if (status.st_size == 0) return Fail("{} is empty", path.string());

  const auto size = static_cast<size_t>(status.st_size);
  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) return Fail("cannot map {}: {}", path.string(), ErrnoText());
  return MappedFile(start, size);
}

void MappedFile::Unmap::operator()(std::byte* start) const { munmap(start, size); }

}  // namespace fedagg
