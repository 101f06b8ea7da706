#include "core/io/spill_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

namespace fedagg {
namespace {

Error SpillFailure(const std::filesystem::path& folder) {
  const std::string cause = ErrnoText();
  return Fail("cannot spill to {}: {}", folder.string(), cause);
}

}  // namespace

Result<SpillFile> SpillFile::Create(const std::filesystem::path& folder) {
  std::string path = folder / fmt::format("spill{}XXXXXX", kPartialMark);
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (file.number() < 0 || unlink(path.c_str()) != 0) return SpillFailure(folder);
  return SpillFile(std::move(file), folder);
}

Status SpillFile::Write(uint64_t offset, Bytes bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(file_.number(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count <= 0) return SpillFailure(folder_);
    bytes = bytes.subspan(count);
    offset += count;
  }
  return {};
}

Status SpillFile::Read(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(file_.number(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count <= 0) return SpillFailure(folder_);
    out = out.subspan(count);
    offset += count;
  }
  return {};
}

}  // namespace fedagg
