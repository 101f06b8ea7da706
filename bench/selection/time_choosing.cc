// Prints each policy's name, and the median milliseconds that it takes to choose 1,000 of 100,000
// clients. The time includes reading the client registry and recording a reason for each client.

#include <algorithm>

#include "core/system/heap.h"
#include "server/coordinator/client_registry.h"
#include "server/selection/cohort.h"

namespace fedagg {
namespace {

constexpr size_t kClients = 100'000;
constexpr size_t kCohort = 1000;
constexpr size_t kRuns = 11;

// The names join in random order, so that the records are scattered in memory as in a real run.
void Populate(ClientRegistry& fleet, const SelectionPlan& plan) {
  Random random(1);
  for (size_t i = 0; i < kClients; ++i) {
    Connection& connection = fleet.Add(ConnectionId{i}, "192.0.2.1:40000");
    fleet.Rename(connection, fmt::format("site-{:016x}", random.Next()));
    ClientRecord& history = fleet.ChangeHistory(connection.name);
    history.properties = {{"cpu_cores", random.Uniform(1, 64)},
                          {"cpu_mhz", random.Uniform(1000, 4000)},
                          {"ram_bytes", random.Uniform(1e9, 64e9)}};
    if (i % 2 == 0) {
      const uint64_t round = 1 + random.Below(99);
      history.stats = {1, round, round, 0, random.Uniform(10, 100), random.Uniform(1, 1000)};
    }
    connection.introduced = true;
    connection.profile = Profile::Of(history.properties, plan);
  }
}

double Milliseconds(const ClientRegistry& fleet, const SelectionPlan& plan) {
  std::vector<double> times;
  for (uint64_t run = 0; run < kRuns; ++run) {
    const TimePoint start = Clock::now();
    const size_t quorum = std::min(fleet.Count().free, kCohort) / 2 + 1;
    const Selection selection =
        ChooseCohort(fleet.Candidates(), plan, {100, kCohort, quorum, 0, Random(run)});
    times.push_back(Seconds(Clock::now() - start) * 1000);
    FEDAGG_CHECK(selection.chosen.size() == plan.Invitations(kCohort));
  }
  std::ranges::sort(times);
  return times[kRuns / 2];
}

}  // namespace
}  // namespace fedagg

int main() {
  fedagg::KeepFreedMemory();  // The server program does this too.
  fedagg::SelectionPlan plan{.require = *fedagg::Expression::Parse("ram_bytes >= 4GiB"),
                             .over_select = 1.3,
                             .fair_share = 0.1};
  fedagg::ClientRegistry fleet;
  fedagg::Populate(fleet, plan);
  for (size_t i = 0; i < fedagg::kPolicyNames.size(); ++i) {
    plan.select = static_cast<fedagg::Policy>(i);
    fmt::print("{} {:.1f}\n", NameOf(plan.policy()), fedagg::Milliseconds(fleet, plan));
  }
}
