#include "server/coordinator/privacy_account.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "proto/client_name.h"

namespace fedagg {

PrivacyAccount::PrivacyAccount(const RunPlan& plan, StepContext& step)
    : plan_(plan), step_(step), disclosures_(plan.earlier) {
  if (plan_.privacy) UpdateEpsilon();
}

void PrivacyAccount::UpdateEpsilon() {
  epsilon_ = disclosures_.loss.Epsilon(plan_.privacy->delta);
  is_exhausted_ = !plan_.privacy->AllowsAnother(disclosures_.loss);
}

std::optional<PrivacyRecord> PrivacyAccount::Describe() const {
  if (!plan_.privacy) return std::nullopt;
  return PrivacyRecord{epsilon_, plan_.privacy->delta, plan_.privacy->release.noise_multiplier};
}

// A client without a name gets a new one whenever it joins, so it could be any client. And if
// places are limited, a client that failed has still kept another one out of the sum.
void PrivacyAccount::Charge(const RoundRecord& record) {
  if (!plan_.privacy) return;
  Release release = plan_.privacy->release;
  release.round = record.round;
  const auto accepted = std::views::keys(record.fit.accepted);
  std::vector<std::string> names(accepted.begin(), accepted.end());
  if (release.sensitivity > 1) names = record.selected;
  const auto is_unnamed = [](const std::string& name) { return name.starts_with(kUnnamedPrefix); };
  if (!plan_.HasSecretCohorts() && std::ranges::none_of(names, is_unnamed)) {
    release.clients = std::move(names);
  }
  disclosures_.loss.Add(release);
  UpdateEpsilon();
  step_.Emit(effect::SaveRelease{{std::move(release), epsilon_, plan_.privacy->delta}});
  const size_t divisor = plan_.clients_per_round.value_or(plan_.min_clients);
  if (2 * accepted.size() > 3 * divisor && !std::exchange(warned_of_divisor_, true)) {
    step_.Warn(
        "round {} has {} updates, but their sum is divided by {}, so the step is longer than their "
        "mean; --min-clients sets that divisor",
        record.round, accepted.size(), divisor);
  }
  if (is_exhausted_ && record.round < plan_.rounds) {
    step_.Info("round {} is the last, because another would exceed --dp-epsilon {}", record.round,
               *plan_.privacy->max_epsilon);
  }
}

Unmasking PrivacyAccount::UnmaskingOf(uint64_t round) const {
  const auto found = disclosures_.unmaskings.find(round);
  return found != disclosures_.unmaskings.end() ? found->second : Unmasking{round};
}

void PrivacyAccount::Record(Unmasking unmasking) {
  auto& by_round = disclosures_.unmaskings;
  by_round.erase(by_round.begin(), by_round.lower_bound(unmasking.round));
  by_round[unmasking.round] = unmasking;
  step_.Emit(effect::SaveUnmasking{std::move(unmasking)});
}

}  // namespace fedagg
