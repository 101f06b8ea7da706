#pragma once

#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace fedagg {

enum class LogLevel { kInfo, kWarning, kError };

enum class LogFormat { kText, kJson };

// For the whole process.
void SetLogFormat(LogFormat format);
LogFormat GetLogFormat();

// While one exists, logging does not wait for the reader of standard error. See BackgroundWriter.
class BackgroundLogging {
 public:
  BackgroundLogging();
  BackgroundLogging(const BackgroundLogging&) = delete;
  ~BackgroundLogging();
};

// Writes one line to standard error, from any thread. Control characters are escaped here, so a
// message may hold a client's text as it came.
void Log(LogLevel level, std::string_view message);

template <typename... Args>
void LogInfo(fmt::format_string<Args...> format, Args&&... args) {
  Log(LogLevel::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void LogWarning(fmt::format_string<Args...> format, Args&&... args) {
  Log(LogLevel::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace fedagg
