// This is the only file that includes CLI11, because CLI11 is slow to compile.

#include "cli/program.h"

#include <csignal>
#include <cstdlib>
#include <list>

#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include "core/log/log.h"
#include "core/modules/modules.h"

namespace fedagg::cli {
namespace {

enum ExitStatus { kDone = 0, kRunFailed = 1, kBadUsage = 2 };

// CLI11 only collects the arguments. Each flag's own setter checks its value, exactly as it does
// for a value from a configuration file.
class Subcommand {
 public:
  Subcommand(CLI::App& program, std::unique_ptr<Command> command)
      : command_(std::move(command)), flags_(command_->Flags()) {
    const Command::Help help = command_->help();
    parser_ = program.add_subcommand(help.name, help.summary);
    parser_->footer("Example:\n  " + help.example)->allow_extras();
    if (help.apply_config_file != nullptr) {
      config_ = parser_->add_option("--config", "YAML with any of these as keys; a flag beats it")
                    ->type_name("FILE");
    }
    if (!help.files.empty()) {
      const size_t space = help.files_name.find(' ');  // CLI11 takes a name of one word.
      files_ = parser_->add_option(help.files_name.substr(0, space), help.files)
                   ->type_name(help.files_name.substr(std::min(space, help.files_name.size())))
                   ->expected(0, -1)
                   ->allow_extra_args();
    }
    for (const Flag& flag : flags_) {
      const std::string name = "--" + flag.name;
      const std::string& description = flag.help;
      CLI::Option* option =
          flag.value_name.empty()
              ? parser_->add_flag(name, description)
              : parser_->add_option(name, description)->type_name(flag.value_name);
      option->take_all();
    }
  }

  bool chosen() const { return parser_->parsed(); }

  Status Prepare() {
    if (const auto extras = parser_->remaining(); !extras.empty()) {
      return Unexpected(extras.front());
    }
    if (files_ != nullptr) command_->SetFiles(files_->results());
    if (config_ != nullptr && config_->count() > 0) {
      FEDAGG_TRY(command_->help().apply_config_file(config_->results().front(), flags_));
    }
    for (const Flag& flag : flags_) {
      const std::string name = "--" + flag.name;
      const std::vector<std::string>& values = parser_->get_option(name)->results();
      // If a list flag is repeated, its values are joined into one list.
      if (flag.TakesList() && values.size() > 1) {
        FEDAGG_TRY(flag.SetList(values).In(name));
        continue;
      }
      for (const std::string& value : values) FEDAGG_TRY(flag.set(value).In(name));
    }
    return command_->Prepare();
  }

  Status Run() { return command_->Run(); }

 private:
  Error Unexpected(const std::string& word) const {
    if (word.starts_with("--")) {
      const Flag* meant = FEDAGG_TRY(FindFlag(flags_, word.substr(2, word.find('=') - 2)));
      return Fail("unknown option '{}'; it is spelled --{}", word, meant->name);
    }
    if (config_ != nullptr && (word.ends_with(".yaml") || word.ends_with(".yml"))) {
      return Fail("unexpected '{0}': did you mean --config {0}?", word);
    }
    return Fail("unexpected '{}': see fedagg {} --help", word, parser_->get_name());
  }

  std::unique_ptr<Command> command_;
  std::vector<Flag> flags_;
  CLI::App* parser_ = nullptr;
  CLI::Option* config_ = nullptr;
  CLI::Option* files_ = nullptr;
};

std::string Version(std::string_view cuda_module) {
  const auto module = ModulePath(cuda_module);
  return fmt::format("fedagg {}\nback ends: cpu{}", FEDAGG_VERSION,
                     module.ok() ? fmt::format(", cuda ({})", module->string()) : "");
}

ExitStatus Report(const Status& status, ExitStatus on_error) {
  if (status.ok()) return kDone;
  Log(LogLevel::kError, status.error().message);
  return on_error;
}

}  // namespace

int RunProgram(Program parts, int argc, char** argv) {
  // With these two signals ignored, a failed write is reported as an error.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // gRPC's own log lines do not name the peer, and a stranger could fill the log with them.
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  const BackgroundLogging logging;

  CLI::App program(std::move(parts.summary), "fedagg");
  program.set_version_flag("--version", Version(parts.cuda_module));
  program.require_subcommand(0, 1)->allow_extras()->footer("Example:\n  " + parts.example);
  program.get_formatter()->column_width(32);
  std::list<Subcommand> subcommands;
  for (const auto make : parts.commands) subcommands.emplace_back(program, make());
  try {
    program.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    program.exit(help_or_version);
    return kDone;
  } catch (const CLI::ParseError& error) {
    return Report(Fail("{}: see --help", error.what()), kBadUsage);
  }

  if (const auto extras = program.remaining(); !extras.empty()) {
    return Report(Fail("unknown command '{}': see fedagg --help", extras.front()), kBadUsage);
  }
  for (Subcommand& subcommand : subcommands) {
    if (!subcommand.chosen()) continue;
    if (const Status ready = subcommand.Prepare(); !ready.ok()) return Report(ready, kBadUsage);
    return Report(subcommand.Run(), kRunFailed);
  }
  std::fputs(program.help().c_str(), stderr);
  return kBadUsage;
}

}  // namespace fedagg::cli
