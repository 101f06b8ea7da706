// Fuzzes the parsers of a Flower app: its pyproject.toml, its .gitignore, its bundle, and the plan
// that a client gives.

#include "proto/fleet/values.h"
#include "server/config/settle.h"
#include "server/flower_app/app_files.h"
#include "server/flower_app/app_plan.h"
#include "server/flower_app/path_patterns.h"
#include "server/flower_app/project.h"
#include "tests/fuzz/fuzz.h"

namespace fedagg {
namespace {

void ReadAsEveryFile(std::string_view text) {
  if (const auto project = FlowerProject::Parse(text); project.ok()) project->ForSites("a:b");
  PathPatterns::FromText(text).Matches("a/b/c.py");
  (void)ReadFab(text);
  if (const auto plan = AppPlan::Parse(text); plan.ok()) {
    const AppPlan::Config& first = plan->train.ConfigOf(1);
    (void)fleet::ToRecord(first.scalars, first.lists);
    if (ServerConfig config; plan->ApplyTo(config).ok()) (void)SettleConfig(config);
  }
}

}  // namespace
}  // namespace fedagg

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fedagg::ReadAsEveryFile(fedagg::AsText(fedagg::InputOf(data, size)));
  return 0;
}
