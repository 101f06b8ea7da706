#pragma once

#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace fedagg {

enum class LogLevel { kInfo, kWarning, kError };

enum class LogFormat { kText, kJson };

// The format applies to the whole process.
void SetLogFormat(LogFormat format);
LogFormat GetLogFormat();

// While an object of this class exists, a slow reader of standard error cannot block logging. See
// BackgroundWriter.
class BackgroundLogging {
 public:
  BackgroundLogging();
  BackgroundLogging(const BackgroundLogging&) = delete;
  ~BackgroundLogging();
};

// Writes one line to standard error. Any thread may call it. It escapes control characters, so a
// message may include a client's text unchanged.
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
