#include "cli/experiment/journal.h"

#include <ctime>

#include <fmt/chrono.h>

#include "core/base/file.h"
#include "core/base/text.h"

namespace fedagg::cli::experiment {
namespace {

constexpr const char* kInfoFile = "info.log";
constexpr const char* kErrorFile = "error.log";

std::tm Now() { return fmt::gmtime(std::time(nullptr)); }

}  // namespace

Result<Journal> Journal::Begin(const std::filesystem::path& parent, const std::string& name) {
  const std::string stem = fmt::format("{}-{:%Y%m%dT%H%M%SZ}", name, Now());
  std::filesystem::path folder = parent / stem;
  std::error_code error;
  for (int copy = 2; !std::filesystem::create_directory(folder, error); ++copy) {
    if (error) return Fail("cannot make {}: {}", folder.string(), error.message());
    folder = parent / fmt::format("{}-{}", stem, copy);
  }
  FEDAGG_TRY(File::Replace(folder / kErrorFile, std::string_view()));
  return Journal(folder, name);
}

void Journal::Write(LogLevel level, std::string_view message) const {
  Log(level, fmt::format("{}: {}", name_, message));
  const std::string line = fmt::format("{:%Y-%m-%dT%H:%M:%SZ} {}\n", Now(), Printable(message));
  const auto append = [&](const char* file) {
    const Status written = File::Append(folder_ / file, AsBytes(line));
    if (!written.ok()) Log(LogLevel::kWarning, written.error().message);
  };
  append(kInfoFile);
  if (level == LogLevel::kError) append(kErrorFile);
}

}  // namespace fedagg::cli::experiment
