#include "python/privacy_budget.h"

namespace fedagg::python {
namespace {

Status SetKeyword(PrivacySettings& settings, const std::string& keyword, std::string_view text) {
  if (keyword == "dp_clip") return SetClip(settings, text);
  if (keyword == "dp_delta") {
    settings.delta = FEDAGG_TRY(ParseDelta(text));
  } else if (keyword == "dp_noise") {
    settings.noise_multiplier = FEDAGG_TRY(ParseNoiseOrEpsilon(text));
  } else {
    settings.epsilon = FEDAGG_TRY(ParseNoiseOrEpsilon(text));
  }
  return {};
}

}  // namespace

Result<PrivacyBudget> PrivacyBudget::Make(const Arguments& arguments) {
  const auto& [texts, rounds, divisor, can_replace] = arguments;
  PrivacySettings settings;
  for (const auto& [keyword, text] : texts) {
    FEDAGG_TRY(SetKeyword(settings, keyword, text).In(keyword));
  }
  const PrivacyTerms terms = FEDAGG_TRY(PrivacyTerms::Settle(settings, rounds, can_replace));
  return PrivacyBudget(
      terms, {*settings.clip, settings.is_adaptive, terms.release.noise_multiplier, divisor});
}

Status PrivacyBudget::CheckAllowsAnother() const {
  if (terms_.AllowsAnother(loss_)) return {};
  return Fail("the privacy budget is spent: another round would exceed dp_epsilon={}",
              *terms_.max_epsilon);
}

void PrivacyBudget::Charge() {
  loss_.Add(terms_.release);
  ++releases_;
}

}  // namespace fedagg::python
