#include "core/privacy/terms.h"

#include <cmath>

#include "core/text/text.h"

namespace fedagg {
namespace {

constexpr double kFirstAdaptiveClip = 0.1;

Result<double> NumberBetween(std::string_view text, double min, double max) {
  const auto number = ParseNumber<double>(text);
  if (number && *number >= min && *number <= max) return *number;
  return Fail("'{}' is not a number from {:g} to {:g}", text, min, max);
}

}  // namespace

Status SetClip(PrivacySettings& settings, std::string_view text) {
  settings.is_adaptive = text == "adaptive";
  const Result<double> clip =
      settings.is_adaptive ? kFirstAdaptiveClip : NumberBetween(text, 1e-9, 1e9);
  if (!clip.ok()) return Fail("{}, or the word adaptive", clip.error().message);
  settings.clip = *clip;
  return {};
}

Result<double> ParseNoiseOrEpsilon(std::string_view text) {
  return NumberBetween(text, 1e-12, 1e12);
}

Result<double> ParseDelta(std::string_view text) { return NumberBetween(text, 1e-15, 0.5); }
Result<double> ParseSampleRate(std::string_view text) { return NumberBetween(text, 1e-9, 1); }

Result<PrivacyTerms> PrivacyTerms::Settle(const PrivacySettings& settings,
                                          std::optional<uint64_t> rounds, bool can_replace) {
  if (!settings.clip) {
    return Fail("differential privacy needs --dp-clip: the longest step of a client, or adaptive");
  }
  if (!settings.noise_multiplier && !settings.epsilon) {
    return Fail("--dp-clip needs --dp-epsilon, --dp-noise or both");
  }
  if (!settings.noise_multiplier && !rounds) {
    return Fail("--dp-epsilon needs --rounds or --dp-noise, to know how much a round may spend");
  }
  PrivacyTerms terms{.release = {.sensitivity = can_replace ? 2.0 : 1.0,
                                 .sample_rate = settings.sample_rate.value_or(1)},
                     .delta = settings.delta.value_or(kDefaultDelta),
                     .max_epsilon = settings.epsilon};
  Release& release = terms.release;
  release.noise_multiplier =
      settings.noise_multiplier
          ? *settings.noise_multiplier
          : release.sensitivity *
                NoiseMultiplierFor(*settings.epsilon, terms.delta, *rounds, release.sample_rate);
  if (terms.AllowsAnother({})) return terms;
  return Fail("one round with --dp-noise {} costs an epsilon of {}, which is over --dp-epsilon {}",
              release.noise_multiplier,
              FormatEpsilon(PrivacyLoss().EpsilonAfter(release, terms.delta)), *settings.epsilon);
}

std::string FormatEpsilon(double epsilon) {
  return fmt::format("{:.3f}", std::ceil(epsilon * 1000) / 1000);
}

}  // namespace fedagg
