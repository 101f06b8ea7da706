#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

namespace fedagg {

enum class LogLevel { kInfo, kWarning, kError };

enum class LogFormat { kText, kJson };

// The format applies to the whole process.
void SetLogFormat(LogFormat format);
LogFormat GetLogFormat();

// Sends the messages of this process to `sink`, or to standard error again if it is null. Control
// characters are escaped. Any thread may call the sink.
using LogSink = void (*)(LogLevel level, std::string message);
void SetLogSink(LogSink sink);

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
