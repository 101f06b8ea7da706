#pragma once

namespace fedagg::cli {

// After this call, if an allocation fails where no caller can handle it, the process prints a
// message and exits with status 1. Without the call it would crash. The run's last committed round
// is on disk either way.
void ReportOutOfMemory();

}  // namespace fedagg::cli
