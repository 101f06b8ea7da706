#include "client/probe/probe.h"

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "core/base/overloaded.h"
#include "core/text/units.h"

namespace fedagg::cli {
namespace {

std::string Table(const ScalarMap& properties) {
  std::string table;
  for (const auto& [key, value] : properties) {
    table += fmt::format("{:<21}{}", key, ToString(value));
    if (key.ends_with("_bytes")) {
      table += fmt::format(" ({})", FormatSize(std::get<int64_t>(value)));
    }
    table += '\n';
  }
  return table;
}

std::string ToJson(const ScalarMap& properties) {
  nlohmann::json object;
  for (const auto& [key, value] : properties) {
    object[key] = std::visit(Overloaded{[](const Blob&) { return nlohmann::json(); },
                                        [](const auto& held) { return nlohmann::json(held); }},
                             value);
  }
  return object.dump(2) + '\n';
}

class ProbeCommand final : public Command {
 public:
  Help help() const override {
    return {"probe", "Show this machine's hardware, as a client reports it", "fedagg probe --json"};
  }

  std::vector<Flag> Flags() override {
    return {{"json", "", "Print one JSON object", Into(json_, TrueOrFalse)}};
  }

  Status Run() override {
    const ScalarMap properties = ProbeHardware();
    return PrintOrFail(json_ ? ToJson(properties) : Table(properties));
  }

 private:
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeProbeCommand() { return std::make_unique<ProbeCommand>(); }

}  // namespace fedagg::cli
