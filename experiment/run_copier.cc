#include "experiment/run_copier.h"

#include <algorithm>
#include <vector>

#include "core/io/file.h"
#include "server/store/run_folder.h"

namespace fedagg::experiment {
namespace {

namespace fs = std::filesystem;

constexpr Duration kMinBackupPause = std::chrono::seconds(10);
constexpr int kPausePerBackupTime = 9;

// Uses the keeper if it runs, and otherwise the main container. Both run fedagg's image and mount
// the run folder.
Argv Exec(const Pod& aggregator, const Argv& command) {
  return aggregator.cluster->Exec(aggregator.name,
                                  aggregator.state.keeper_runs ? kKeeper : kMainContainer, command);
}

Argv PackCommand() {
  return {"tar",
          "--create",
          "--exclude=checkpoints",
          fmt::format("--exclude={}", kControlFile),
          fmt::format("--exclude=*{}*", kPartialMark),
          fmt::format("--directory={}", kRunFolder),
          "."};
}

Argv UnpackCommand(const fs::path& folder) {
  return {"tar", "--extract", "--no-same-owner", "--directory=" + folder.string()};
}

// kubectl can exit 0 after only part of its output, and tar accepts an archive that is cut between
// two files. So the archive ends with an entry for a folder that every pod has. If that entry
// arrives, the archive is complete.
constexpr const char* kLastEntry = "proc";

// The server may not have made its folder yet, so the script makes it. tar exits 1 if a file
// changed while tar read it. That is harmless, because the server only replaces files or appends to
// them.
std::string PackScript() {
  return fmt::format("mkdir -p {} && {{ {} --no-recursion --directory=/ {} || [ $? = 1 ]; }}",
                     kRunFolder, ProcessChain{{PackCommand()}}.ForShell(), kLastEntry);
}

Status MoveFile(const fs::path& source, const fs::path& target) {
  FEDAGG_TRY(File::CreateFolder(target.parent_path()));
  return File::Replace(target, [&](const fs::path& partial) -> Status {
    std::error_code error;
    fs::rename(source, partial, error);
    if (error) return Fail("cannot move {}: {}", source.string(), error.message());
    return {};
  });
}

Status MoveFiles(const fs::path& source, const fs::path& target) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(source, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::error_code ignored; fs::is_regular_file(entry->symlink_status(ignored)))
      files.push_back(entry->path());
  }
  if (error) return Fail("cannot list {}: {}", source.string(), error.message());
  for (const fs::path& file : files)
    FEDAGG_TRY(MoveFile(file, target / file.lexically_relative(source)));
  return {};
}

}  // namespace

RunCopier::RunCopier(fs::path folder, Duration timeout)
    : folder_(std::move(folder)), timeout_(timeout), next_backup_(Clock::now() + kMinBackupPause) {}

Status RunCopier::Copy(const Pod& aggregator, const std::stop_token& stop) {
  const fs::path incoming = folder_ / ".incoming";
  const auto fetch = [&]() -> Status {
    FEDAGG_TRY(File::CreateFolder(incoming));
    const ProcessChain copy{
        .programs = {Exec(aggregator, {"sh", "-c", PackScript()}), UnpackCommand(incoming)},
        .timeout = timeout_,
        .stop = stop};
    FEDAGG_TRY(copy.Run());
    if (!Exists(incoming / kLastEntry)) return Fail("the copy was cut short");
    return MoveFiles(incoming, folder_);
  };
  Status fetched = fetch();
  std::error_code ignored;
  fs::remove_all(incoming, ignored);
  has_copy_ |= fetched.ok();
  return fetched;
}

Status RunCopier::BackUp(const Pod& aggregator, const std::stop_token& stop) {
  const TimePoint start = Clock::now();
  Status copied = CopyIfChanged(aggregator, stop);
  const TimePoint end = Clock::now();
  next_backup_ = end + std::max<Duration>(kMinBackupPause, kPausePerBackupTime * (end - start));
  return copied;
}

Status RunCopier::CopyIfChanged(const Pod& aggregator, const std::stop_token& stop) {
  const Argv describe = {"find",  kRunFolder,          "-maxdepth", "1",
                         "-name", "model.safetensors", "-printf",   "%i %T@"};
  std::string version =
      FEDAGG_TRY((ProcessChain{.programs = {Exec(aggregator, describe)}, .stop = stop}.Run()));
  if (version == backed_up_version_) return {};
  FEDAGG_TRY(Copy(aggregator, stop));
  backed_up_version_ = std::move(version);
  return {};
}

// `kubectl cp` does not work here, because the models in a run folder may be hard links to each
// other.
std::string RunCopier::ManualCommand(const Pod& aggregator) const {
  return ProcessChain{{Exec(aggregator, PackCommand()), UnpackCommand(folder_)}}.ForShell();
}

}  // namespace fedagg::experiment
