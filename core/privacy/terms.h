#pragma once

#include <optional>

#include "core/base/result.h"
#include "core/privacy/privacy_loss.h"

namespace fedagg {

inline constexpr double kDefaultDelta = 1e-5;

// The user's settings for differential privacy. docs/privacy.md describes each under its flag.
struct PrivacySettings {
  bool operator==(const PrivacySettings&) const = default;

  // Whether the user has set anything.
  bool is_on() const { return *this != PrivacySettings(); }

  std::optional<double> clip;  // With `is_adaptive`, the clip of the first round.
  bool is_adaptive = false;
  std::optional<double> noise_multiplier;
  std::optional<double> epsilon;
  std::optional<double> delta;
  std::optional<double> sample_rate;
};

// Each sets one of the settings from the user's text.
Status SetClip(PrivacySettings& settings, std::string_view text);
Result<double> ParseNoiseOrEpsilon(std::string_view text);
Result<double> ParseDelta(std::string_view text);
Result<double> ParseSampleRate(std::string_view text);

// What each round of a private run costs, and how much may be spent.
struct PrivacyTerms {
  // `rounds` is needed only if the noise follows from the budget. `can_replace` says whether one
  // client can take another's place. Fails if a setting is missing, or if not even one round fits.
  static Result<PrivacyTerms> Settle(const PrivacySettings& settings,
                                     std::optional<uint64_t> rounds, bool can_replace);

  // Whether one more round stays within the budget.
  bool AllowsAnother(const PrivacyLoss& loss) const {
    return !max_epsilon || loss.EpsilonAfter(release, delta) <= *max_epsilon;
  }

  Release release;  // Without its round and its clients.
  double delta = kDefaultDelta;
  std::optional<double> max_epsilon;
};

// Formats an epsilon for people to read. It is rounded up, so that it never looks smaller.
std::string FormatEpsilon(double epsilon);

}  // namespace fedagg
