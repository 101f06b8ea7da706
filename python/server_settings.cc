#include "python/server_settings.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>

#include "cli/settings/config_file.h"
#include "cli/settings/server_flags.h"
#include "python/messages.h"
#include "server/config/combinations.h"
#include "server/flower_app/app.h"
#include "server/selection/profile.h"

namespace fedagg::python {
namespace {

// The properties, and then the other fields of VirtualDevice. Times are in seconds.
using DeviceFields = std::tuple<Values, double, double, double, double, double>;

const cli::Flag& FlagCalled(const ServerSettings& settings, const std::string& name) {
  return *ValueOf(cli::FindFlag(settings.flags, name));
}

// For each flag: the name of its value, and whether it takes KEY=VALUE pairs.
std::map<std::string, std::tuple<std::string, bool>> DescribeFlags(const ServerSettings& settings) {
  std::map<std::string, std::tuple<std::string, bool>> described;
  for (const cli::Flag& flag : settings.flags) {
    described[flag.name] = {flag.value_name, flag.set_pair != nullptr};
  }
  return described;
}

// A function replaces what a configuration file has set for the same keyword.
void AddHook(ServerSettings& settings, const std::string& keyword, const std::string& function) {
  ServerConfig& config = settings.config;
  settings.hooks.insert(keyword);
  config.given_flags.insert(keyword);
  if (keyword == "rule") config.pipeline.rule = function;
  if (keyword == "select") config.plan.selection.select.reset();
  if (keyword == "fit-config") config.plan.fit_config.clear();
  if (keyword == "evaluate-config") config.plan.evaluate_config.clear();
  if (keyword == "select" || keyword.ends_with("-config"))
    config.other_settings[keyword] = function;
}

void SetInitialModel(ServerSettings& settings, const Tensors& tensors) {
  settings.config.initial_parameters =
      ValueOf(Seal(ValueOf(FromPython(tensors)), Infinities::kAllowed));
}

Duration FromSeconds(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

bool ReadsProperties(const SelectionPlan& plan) {
  return plan.policy() != Policy::kRandom || !NamedKeys(plan).empty();
}

// `devices` is empty, or has one entry for each client. Call this after all other settings.
void Simulate(ServerSettings& settings, size_t clients, const std::vector<DeviceFields>& devices,
              std::optional<double> duration, const Settings& fixed_settings) {
  ServerConfig& config = settings.config;
  config.is_simulation = true;
  config.fixed_settings = fixed_settings;
  SimulationSpec& spec = settings.simulation.emplace();
  for (const auto& [properties, fit, evaluate, jitter, drop_out, away] : devices) {
    spec.devices.push_back({FromPython(properties), FromSeconds(fit), FromSeconds(evaluate), jitter,
                            drop_out, FromSeconds(away)});
  }
  spec.devices.resize(clients);
  spec.seed = config.seed.value_or(0);
  if (duration) spec.duration = FromSeconds(*duration);
  spec.asks_for_properties = ReadsProperties(config.plan.selection);
}

void BindSetters(nb::class_<ServerSettings>& type) {
  using Self = ServerSettings;
  type.def("read_file",
           [](Self& self, const std::filesystem::path& path) {
             ValueOf(cli::ApplyConfigFile(path, self.flags));
           })
      .def("set", [](Self& self, const std::string& flag,
                     const std::string& text) { ValueOf(FlagCalled(self, flag).set(text)); })
      .def("set_list",
           [](Self& self, const std::string& flag, const std::vector<std::string>& entries) {
             ValueOf(FlagCalled(self, flag).SetList(entries));
           })
      .def("set_pair",
           [](Self& self, const std::string& flag, const std::string& key, const Value& value) {
             ValueOf(FlagCalled(self, flag).set_pair(key, FromPython(value)));
           })
      .def("add_hook", AddHook)
      .def("set_initial_model", SetInitialModel)
      .def(
          "set_flower_plan",
          [](Self& self, const std::string& plan, const std::optional<std::string>& script) {
            self.config.flower.plan = plan;
            self.config.flower.host_script = script;
          },
          nb::arg(), nb::arg().none())
      .def("simulate", Simulate, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

void BindGetters(nb::class_<ServerSettings>& type) {
  using Self = const ServerSettings;
  type.def("flags", DescribeFlags)
      .def("read_run_config",
           [](Self& self) { return ToPython(ValueOf(FlowerApp::Read(self.config)).run_config); })
      .def_ro("log_format", &ServerSettings::log_format)
      .def_prop_ro("rounds", [](Self& self) { return self.config.plan.rounds; })
      .def_prop_ro("seed", [](Self& self) { return self.config.seed; })
      .def_prop_ro("keep_checkpoints", [](Self& self) { return self.config.keep_checkpoints; })
      .def_prop_ro("min_clients", [](Self& self) { return self.config.plan.min_clients; })
      .def_prop_ro("clients_per_round",
                   [](Self& self) { return self.config.plan.clients_per_round; })
      .def_prop_ro("concurrency", [](Self& self) { return self.config.plan.concurrency; })
      .def_prop_ro("max_cohort",
                   [](Self& self) {
                     const RunPlan& plan = self.config.plan;
                     return plan.clients_per_round
                                ? plan.selection.Invitations(*plan.clients_per_round)
                                : plan.max_clients;
                   })
      .def_prop_ro("round_timeout",
                   [](Self& self) { return Seconds(self.config.plan.round_timeout); })
      .def_prop_ro("deterministic", [](Self& self) { return self.config.plan.deterministic; })
      .def_prop_ro("fit_config", [](Self& self) { return ToPython(self.config.plan.fit_config); })
      .def_prop_ro("evaluate_config",
                   [](Self& self) { return ToPython(self.config.plan.evaluate_config); })
      .def_prop_ro("node_keys", [](Self& self) { return NamedKeys(self.config.plan.selection); })
      .def_prop_ro("reads_properties",
                   [](Self& self) { return ReadsProperties(self.config.plan.selection); })
      .def_prop_ro("depends_on_timing", [](Self& self) { return DependsOnTiming(self.config); });
}

}  // namespace

ServerSettings::ServerSettings() : flags(cli::ServerFlags(config)) {
  config.backend.shares_gpu = true;
  config.pipeline.byzantine_spelling = "byzantine=F";
  config.pipeline.buffers_spelling = "buffers=\"{}\"";
  std::ranges::find(flags, "log-format", &cli::Flag::name)->set =
      [this](std::string_view text) -> Status {
    FEDAGG_TRY(cli::ParseLogFormat(text));
    log_format = text;
    return {};
  };
}

void BindServerSettings(nb::module_& module) {
  nb::class_<ServerSettings> type(module, "Settings");
  type.def(nb::init<>());
  BindSetters(type);
  BindGetters(type);
}

}  // namespace fedagg::python
