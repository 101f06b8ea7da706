#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/flags.h"
#include "server/config/server_config.h"
#include "server/simulation/simulator.h"

namespace fedagg::python {

// The settings that Python collects from the keywords of serve and simulate. They are set through
// the flags of `fedagg serve`, so every flag is a keyword and has the same checks.
struct ServerSettings {
  ServerSettings();
  ServerSettings(const ServerSettings&) = delete;  // The flags refer to `config`.
  ServerSettings& operator=(const ServerSettings&) = delete;

  ServerConfig config;
  std::vector<cli::Flag> flags;
  std::optional<std::string> log_format;  // Python writes the log, so it applies this flag itself.
  std::set<std::string> hooks;            // The keywords whose values are functions.
  std::optional<SimulationSpec> simulation;
};

void BindServerSettings(nanobind::module_& module);

}  // namespace fedagg::python
