#pragma once

#include <filesystem>
#include <string>

#include "experiment/pod.h"

namespace fedagg::experiment {

// Copies the aggregator's run folder, without the checkpoints, to a local folder. The pod's volume
// is deleted with the pod, so the folder is also backed up during the run.
class RunCopier {
 public:
  // `timeout` applies to each copy.
  RunCopier(std::filesystem::path folder, Duration timeout);

  // Makes one attempt to copy. After success the files are on disk. A failure does not damage the
  // files of an earlier copy.
  Status Copy(const Pod& aggregator, const std::stop_token& stop);

  // Copies if the model has changed since the last backup.
  Status BackUp(const Pod& aggregator, const std::stop_token& stop);

  // Backups are spaced so that they take at most a tenth of the time.
  bool IsBackupDue() const { return Clock::now() >= next_backup_; }

  bool has_copy() const { return has_copy_; }

  // Returns a shell command with which the user can make the copy.
  std::string ManualCommand(const Pod& aggregator) const;

 private:
  Status CopyIfChanged(const Pod& aggregator, const std::stop_token& stop);

  std::filesystem::path folder_;
  Duration timeout_;
  TimePoint next_backup_;
  std::string backed_up_version_;  // The inode and the modification time of the model's file.
  bool has_copy_ = false;
};

}  // namespace fedagg::experiment
