#include "core/base/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "core/base/text.h"

namespace fedagg {
namespace {

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  if (level == LogLevel::kInfo) return spdlog::level::info;
  return level == LogLevel::kWarning ? spdlog::level::warn : spdlog::level::err;
}

}  // namespace

void Log(LogLevel level, std::string_view message) {
  static const auto logger = [] {
    auto made = spdlog::stderr_color_mt("fedagg");
    made->set_pattern("%Y-%m-%d %H:%M:%S.%e %^%-7l%$ %v");
    return made;
  }();
  logger->log(ToSpdlog(level), spdlog::string_view_t(Printable(message)));
}

}  // namespace fedagg
