#include <tuple>

#include "server/selection/fit_time_estimates.h"
#include "server/selection/policies.h"
#include "server/selection/smallest.h"

namespace fedagg {
namespace {

// A client still counts as fast if it takes up to this factor longer than the slowest client that
// is needed. Such clients cost little time, and bring more data.
constexpr double kSlack = 1.25;

// A client may be faster than its hardware suggests, and a hot board may cool down. So some places
// go to clients that are expected to be slow. This happens in each round of the first period, and
// then once per period.
constexpr uint64_t kExplorationPeriod = 10;
constexpr size_t kPlacesPerExploration = 10;

}  // namespace

std::vector<Pick> PickFastest(Pool pool, size_t count, const SelectionRequest& request) {
  const FitTimeEstimates estimates = FitTimeEstimates::Of(pool, count);
  const double limit = kSlack * NthSmallest(estimates.times, count - 1);
  const bool explores_any = request.round % kExplorationPeriod == 0;
  const bool explores_new = request.round < kExplorationPeriod && estimates.in_seconds;

  std::vector<std::pair<uint64_t, size_t>> fast;
  // The clients that have not been selected for the longest time sort first.
  std::vector<std::tuple<uint64_t, double, size_t>> explored;
  for (size_t i = 0; i < pool.size(); ++i) {
    const uint64_t last = pool[i]->stats.last_selected;
    if (estimates.times[i] <= limit) {
      fast.emplace_back(pool[i]->RandomFor(request.random).Next(), i);
    } else if (explores_any || (explores_new && last == 0)) {
      explored.emplace_back(last, estimates.times[i], i);
    }
  }
  KeepSmallest(explored, request.is_retry ? 0 : std::max<size_t>(1, count / kPlacesPerExploration));
  KeepSmallest(fast, count - explored.size());

  std::vector<Pick> picks;
  const auto pick = [&](size_t i, std::string_view reason) {
    picks.push_back({pool[i], reason});
    if (estimates.in_seconds) picks.back().score = estimates.times[i];
  };
  for (const auto& [draw, i] : fast) pick(i, "expected to be fast");
  for (const auto& [last, time, i] : explored) pick(i, "to be timed");
  return picks;
}

}  // namespace fedagg
