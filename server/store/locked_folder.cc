#include "server/store/locked_folder.h"

#include <unistd.h>

namespace fedagg {

Result<LockedFolder> LockedFolder::Open(const std::filesystem::path& path) {
  FEDAGG_TRY(File::CreateFolder(path));
  if (access(path.c_str(), W_OK) != 0) {
    return Fail("cannot write to {}: {}", path.string(), ErrnoText());
  }
  LockedFolder folder(path, FEDAGG_TRY(File::LockFolder(path)));
  if (!Exists(folder.pinned_path_)) return Fail("the server needs /proc to be mounted");
  return folder;
}

Status LockedFolder::CheckStillAtPath() const {
  if (!lock_.WasMovedOrDeleted()) return {};
  return Fail("the run folder {} was removed or replaced, so this server writes no more to it",
              path_.string());
}

Status LockedFolder::Write(const std::function<Status()>& write) const {
  FEDAGG_TRY(CheckStillAtPath());
  const Status written = write();
  if (written.ok()) return {};
  FEDAGG_TRY(CheckStillAtPath());
  Error error = written.error();
  const std::string& pinned = pinned_path_.native();
  const std::string name = path_.has_filename() ? path_ : path_.parent_path();
  for (size_t at = 0; (at = error.message.find(pinned, at)) != std::string::npos;
       at += name.size()) {
    error.message.replace(at, pinned.size(), name);
  }
  return error;
}

}  // namespace fedagg
