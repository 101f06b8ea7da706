#include "core/privacy/privacy_loss.h"

#include <algorithm>

namespace fedagg {

void PrivacyLoss::Add(const Release& release) {
  if (!release.clients) return of_every_client_.Add(release.mechanism());
  for (const std::string& client : *release.clients) {
    const double precision = precisions_[client] += PrecisionOf(release.mechanism());
    largest_precision_ = std::max(largest_precision_, precision);
  }
}

double PrivacyLoss::Epsilon(double delta) const {
  Accountant worst = of_every_client_;
  worst.AddUnsampled(largest_precision_);
  return worst.Epsilon(delta);
}

double PrivacyLoss::EpsilonAfter(const Release& next, double delta, uint64_t count) const {
  Accountant worst = of_every_client_;
  worst.AddUnsampled(largest_precision_);
  if (count > 0) worst.Add(next.mechanism(), count);
  return worst.Epsilon(delta);
}

}  // namespace fedagg
