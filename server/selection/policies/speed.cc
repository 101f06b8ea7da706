#include <tuple>

#include "server/selection/fit_time_estimates.h"
#include "server/selection/least.h"
#include "server/selection/policies.h"

namespace fedagg {
namespace {

// Clients this much slower than the last that is needed cost little time, and bring more data.
constexpr double kSlack = 1.25;

// Hardware can be understated, and a board cools down. So in the first so many rounds, and then
// once in as many, some places go to clients that are expected to be slower.
constexpr uint64_t kTrialPeriod = 10;
constexpr size_t kPlacesPerTrial = 10;

}  // namespace

std::vector<Pick> PickFastest(Pool pool, size_t count, const SelectionRequest& occasion) {
  const FitTimeEstimates forecast = FitTimeEstimates::Of(pool, count);
  const double limit = kSlack * NthLeast(forecast.times, count - 1);
  const bool tries_any = occasion.round % kTrialPeriod == 0;
  const bool tries_new = occasion.round < kTrialPeriod && forecast.in_seconds;

  std::vector<std::pair<uint64_t, size_t>> fast;
  std::vector<std::tuple<uint64_t, double, size_t>> trials;  // Those left out longest come first.
  for (size_t i = 0; i < pool.size(); ++i) {
    const uint64_t last = pool[i]->track.last_selected;
    if (forecast.times[i] <= limit) {
      fast.emplace_back(pool[i]->Lot(occasion.random).Next(), i);
    } else if (tries_any || (tries_new && last == 0)) {
      trials.emplace_back(last, forecast.times[i], i);
    }
  }
  KeepLeast(trials, occasion.is_retry ? 0 : std::max<size_t>(1, count / kPlacesPerTrial));
  KeepLeast(fast, count - trials.size());

  std::vector<Pick> picks;
  const auto pick = [&](size_t i, std::string_view reason) {
    picks.push_back({pool[i], reason});
    if (forecast.in_seconds) picks.back().score = forecast.times[i];
  };
  for (const auto& [lot, i] : fast) pick(i, "expected to be fast");
  for (const auto& [last, time, i] : trials) pick(i, "to be timed");
  return picks;
}

}  // namespace fedagg
