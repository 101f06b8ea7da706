#include "core/log/log.h"

#include <unistd.h>

#include <atomic>
#include <mutex>
#include <optional>

#include <spdlog/details/os.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include "core/log/background_writer.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

constexpr const char* kTextPattern = "%Y-%m-%d %H:%M:%S.%e %^%-7l%$ %v";
constexpr const char* kJsonPattern =
    R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":"%v"})";

std::atomic<bool> in_json = false;
std::atomic<LogSink> host_sink = nullptr;

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  if (level == LogLevel::kInfo) return spdlog::level::info;
  return level == LogLevel::kWarning ? spdlog::level::warn : spdlog::level::err;
}

// Writes to standard error. On a terminal, it shows each line's level in colour.
class StderrSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void SetInBackground(bool in_background) {
    const std::lock_guard lock(mutex_);
    if (in_background) {
      background_.emplace(STDERR_FILENO);
    } else {
      background_.reset();
    }
  }

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (const size_t dropped = background_ ? background_->TakeDropped() : 0; dropped > 0) {
      const std::string text = "dropped " + Pluralize(dropped, "line") + ", as nobody read the log";
      Write({message.logger_name, spdlog::level::warn, text});
    }
    Write(message);
  }

  void flush_() override {}

  void Write(const spdlog::details::log_msg& message) {
    spdlog::memory_buf_t formatted;
    formatter_->format(message, formatted);
    std::string line = fmt::to_string(formatted);
    if (has_colour_ && message.color_range_end > message.color_range_start) {
      line.insert(message.color_range_end, "\033[m");
      line.insert(message.color_range_start, message.level == spdlog::level::info   ? "\033[32m"
                                             : message.level == spdlog::level::warn ? "\033[1;33m"
                                                                                    : "\033[1;31m");
    }
    if (background_) return background_->Write(line);
    std::fwrite(line.data(), 1, line.size(), stderr);
  }

  const bool has_colour_ =
      spdlog::details::os::in_terminal(stderr) && spdlog::details::os::is_color_terminal();
  std::optional<BackgroundWriter> background_;
};

spdlog::logger& Logger() {
  static const auto logger = [] {
    auto created = std::make_shared<spdlog::logger>("fedagg", std::make_shared<StderrSink>());
    created->set_pattern(kTextPattern);
    return created;
  }();
  return *logger;
}

StderrSink& Sink() { return static_cast<StderrSink&>(*Logger().sinks().front()); }

// `text` must have been through EscapeControl, so that only quotes and backslashes need escapes.
std::string EscapeForJson(std::string_view text) {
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
  if (in_json) {
    Logger().set_pattern(kJsonPattern, spdlog::pattern_time_type::utc);
  } else {
    Logger().set_pattern(kTextPattern);
  }
}

void SetLogSink(LogSink sink) { host_sink = sink; }

BackgroundLogging::BackgroundLogging() { Sink().SetInBackground(true); }

BackgroundLogging::~BackgroundLogging() { Sink().SetInBackground(false); }

LogFormat GetLogFormat() { return in_json ? LogFormat::kJson : LogFormat::kText; }

void Log(LogLevel level, std::string_view message) {
  std::string text = EscapeControl(message);
  if (const LogSink sink = host_sink) return sink(level, std::move(text));
  Logger().log(ToSpdlog(level), spdlog::string_view_t(in_json ? EscapeForJson(text) : text));
}

}  // namespace fedagg
