#include "core/base/log.h"

#include <atomic>

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "core/base/text.h"

namespace fedagg {
namespace {

constexpr const char* kTextPattern = "%Y-%m-%d %H:%M:%S.%e %^%-7l%$ %v";
constexpr const char* kJsonPattern =
    R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":"%v"})";

std::atomic<bool> in_json = false;

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  if (level == LogLevel::kInfo) return spdlog::level::info;
  return level == LogLevel::kWarning ? spdlog::level::warn : spdlog::level::err;
}

spdlog::logger& Logger() {
  static const auto logger = [] {
    auto made = spdlog::stderr_color_mt("fedagg");
    made->set_pattern(kTextPattern);
    return made;
  }();
  return *logger;
}

// Of text that is printable already.
std::string InJsonString(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

}  // namespace

void SetLogFormat(LogFormat format) {
  in_json = format == LogFormat::kJson;
  in_json ? Logger().set_pattern(kJsonPattern, spdlog::pattern_time_type::utc)
          : Logger().set_pattern(kTextPattern);
}

LogFormat GetLogFormat() { return in_json ? LogFormat::kJson : LogFormat::kText; }

void Log(LogLevel level, std::string_view message) {
  const std::string text = Printable(message);
  Logger().log(ToSpdlog(level), spdlog::string_view_t(in_json ? InJsonString(text) : text));
}

}  // namespace fedagg
