// All that an operator writes: the YAML file with a flag of each kind, an expression, a roster,
// and metrics.

#include "cli/settings/config_file.h"
#include "core/net/address.h"
#include "core/text/units.h"
#include "server/auth/roster.h"
#include "server/selection/expression.h"
#include "server/store/evaluate_output.h"
#include "server/store/run_files.h"
#include "tests/fuzz/fuzz.h"

namespace fedagg::cli {
namespace {

void ReadAsConfiguration(std::string_view text) {
  Address address;
  uint64_t number = 0;
  Duration time{};
  bool flag = false;
  std::vector<std::string> list;
  ScalarMap pairs;
  const std::vector<Flag> flags = {{"listen", "HOST:PORT", "", Into(address, Address::Parse)},
                                   {"rounds", "N", "", Into(number, WholeNumber(1))},
                                   {"memory-budget", "SIZE", "", Into(number, ParseSize)},
                                   {"round-timeout", "T", "", Into(time, PositiveDuration)},
                                   {"insecure", "", "", Into(flag, TrueOrFalse)},
                                   {"pre", "NAME,...", "", Into(list, ListOf(NonEmpty))},
                                   PairsFlag("fit-config", "", pairs),
                                   PairsFlag("class-config", "", pairs, "CLASS.KEY=VALUE")};
  if (ApplyConfig(text, "run.yaml", flags).ok()) FEDAGG_CHECK(time >= Duration());
}

}  // namespace
}  // namespace fedagg::cli

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text = fedagg::AsText(fedagg::InputOf(data, size));
  fedagg::cli::ReadAsConfiguration(text);
  const fedagg::Roster roster = fedagg::ParseRoster(text).roster;
  FEDAGG_CHECK(fedagg::ParseRoster(ToText(roster)).roster == roster);
  FEDAGG_CHECK(fedagg::ParseRoster(fedagg::ToText({}, text)).roster == roster);
  if (!roster.empty()) {
    const auto& [key, name] = *roster.begin();
    FEDAGG_CHECK(!fedagg::ParseRoster(*fedagg::WithoutClient(text, name)).roster.contains(key));
  }
  if (const auto metrics = fedagg::MetricsFromJson(text); metrics.ok()) {
    fedagg::ToJson(fedagg::RoundRecord{.server = fedagg::ServerEvaluation{*metrics}}, {});
  }
  if (const auto expression = fedagg::Expression::Parse(text); expression.ok()) {
    expression->WhyNot({{"a", 1.5}, {"b", std::string("text")}, {"c", true}});
  }
  return 0;
}
