#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "core/aggregate/privacy/privacy_stage.h"
#include "core/privacy/terms.h"

namespace fedagg::python {

// The differential privacy of a fedagg.Aggregator. The caller's names for updates need not identify
// clients, so every round counts for every client.
class PrivacyBudget {
 public:
  // The text of each keyword that begins with dp_, the rounds, the divisor, and whether one client
  // can take another's place.
  using Arguments =
      std::tuple<std::map<std::string, std::string>, std::optional<uint64_t>, size_t, bool>;

  static Result<PrivacyBudget> Make(const Arguments& arguments);

  const NoiseSpec& noise() const { return noise_; }
  double delta() const { return terms_.delta; }
  uint64_t releases() const { return releases_; }
  double Epsilon() const { return loss_.Epsilon(terms_.delta); }

  Status CheckAllowsAnother() const;
  void Charge();

 private:
  PrivacyBudget(PrivacyTerms terms, NoiseSpec noise) : terms_(std::move(terms)), noise_(noise) {}

  PrivacyTerms terms_;
  NoiseSpec noise_;
  PrivacyLoss loss_;
  uint64_t releases_ = 0;
};

}  // namespace fedagg::python
