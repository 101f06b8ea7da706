#include "experiment/experiment_log.h"

#include <ctime>

#include <fmt/chrono.h>

#include "core/io/file.h"
#include "core/text/text.h"

namespace fedagg::experiment {
namespace {

constexpr const char* kInfoFile = "info.log";
constexpr const char* kErrorFile = "error.log";

std::tm Now() { return fmt::gmtime(std::time(nullptr)); }

}  // namespace

Result<ExperimentLog> ExperimentLog::Begin(const std::filesystem::path& parent,
                                           const std::string& name) {
  const std::string stem = fmt::format("{}-{:%Y%m%dT%H%M%SZ}", name, Now());
  std::filesystem::path folder = parent / stem;
  std::error_code error;
  for (int copy = 2; !std::filesystem::create_directory(folder, error); ++copy) {
    if (error) return Fail("cannot make {}: {}", folder.string(), error.message());
    folder = parent / fmt::format("{}-{}", stem, copy);
  }
  FEDAGG_TRY(File::Replace(folder / kErrorFile, std::string_view()));
  return ExperimentLog(folder, name);
}

void ExperimentLog::Write(LogLevel level, std::string_view message) const {
  Log(level, fmt::format("{}: {}", name_, message));
  const std::string line = fmt::format("{:%Y-%m-%dT%H:%M:%SZ} {}\n", Now(), EscapeControl(message));
  const auto append = [&](const char* file) {
    const Status written = File::Append(folder_ / file, AsBytes(line));
    if (!written.ok()) Log(LogLevel::kWarning, written.error().message);
  };
  append(kInfoFile);
  if (level == LogLevel::kError) append(kErrorFile);
}

}  // namespace fedagg::experiment
