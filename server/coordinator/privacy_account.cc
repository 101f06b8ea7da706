#include "server/coordinator/privacy_account.h"

#include <algorithm>
#include <ranges>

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

// A client without a name gets a new one whenever it joins, so it could be any client.
void PrivacyAccount::Charge(const RoundRecord& record) {
  if (!plan_.privacy) return;
  Release release = plan_.privacy->release;
  release.round = record.round;
  const auto names = std::views::keys(record.fit.accepted);
  const auto is_unnamed = [](const std::string& name) { return name.starts_with(kUnnamedPrefix); };
  if (!plan_.HasSecretCohorts() && std::ranges::none_of(names, is_unnamed)) {
    release.clients.emplace(names.begin(), names.end());
  }
  disclosures_.loss.Add(release);
  UpdateEpsilon();
  step_.Emit(effect::SaveRelease{{std::move(release), epsilon_, plan_.privacy->delta}});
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
