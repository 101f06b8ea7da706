#pragma once

namespace fedagg::cli {

// From now on, an allocation that fails where no caller can handle it ends the process with a
// message and status 1, and not with a crash. The run's last committed round is on disk.
void ReportOutOfMemory();

}  // namespace fedagg::cli
