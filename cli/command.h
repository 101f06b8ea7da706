#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "cli/flags.h"
#include "core/io/file.h"

namespace fedagg::cli {

// One subcommand. The program sets its flags, then calls Prepare, and then calls Run.
class Command {
 public:
  struct Help {
    std::string name;
    std::string summary;
    std::string example;
    // Null if the command takes no --config.
    Status (*apply_config_file)(const std::filesystem::path&, std::span<const Flag>) = nullptr;
    // The help for the arguments that are not flags. Empty if the command takes none.
    std::string files;
    std::string files_name = "FILE";
  };

  virtual ~Command() = default;

  virtual Help help() const = 0;
  virtual std::vector<Flag> Flags() = 0;

  // Takes the arguments that are not flags.
  virtual void SetFiles(const std::vector<std::string>& /*paths*/) {}

  // Checks the settings and reads the input files. An error here is one that the user must fix, and
  // gives exit status 2.
  virtual Status Prepare() { return {}; }

  // An error here means that the run failed, and gives exit status 1.
  virtual Status Run() = 0;
};

std::unique_ptr<Command> MakeServeCommand();
std::unique_ptr<Command> MakeClientCommand();
std::unique_ptr<Command> MakeDemoCommand();
std::unique_ptr<Command> MakeProbeCommand();
std::unique_ptr<Command> MakeAggregateCommand();
std::unique_ptr<Command> MakeBenchCommand();
std::unique_ptr<Command> MakeStatusCommand();
std::unique_ptr<Command> MakeCompareCommand();
std::unique_ptr<Command> MakeVerifyCommand();
std::unique_ptr<Command> MakePrivacyCommand();
std::unique_ptr<Command> MakeCtlCommand();
std::unique_ptr<Command> MakeCertsCommand();
std::unique_ptr<Command> MakeExperimentCommand();

// Writes a result to standard output, and flushes it.
inline Status PrintOrFail(std::string_view text) {
  const bool whole = std::fwrite(text.data(), 1, text.size(), stdout) == text.size();
  if (std::fflush(stdout) == 0 && whole) return {};
  return Fail("cannot write to standard output: {}", ErrnoText());
}

// Writes a result to the file `out`, or to standard output if there is none.
inline Status PrintTo(const std::optional<std::filesystem::path>& out, std::string_view text) {
  if (out && std::freopen(out->c_str(), "w", stdout) == nullptr) {
    return Fail("cannot write to {}: {}", out->string(), ErrnoText());
  }
  return PrintOrFail(text);
}

// Prints progress, and ignores errors. A closed pipe is no reason to stop a run.
inline void Print(std::string_view text) { (void)PrintOrFail(text); }

}  // namespace fedagg::cli
