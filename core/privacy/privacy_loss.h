#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/privacy/accountant.h"

namespace fedagg {

// One model that was made with noise, and so may have been seen.
struct Release {
  Mechanism mechanism() const { return {noise_multiplier / sensitivity, sample_rate}; }

  uint64_t round = 0;
  double noise_multiplier = 0;  // Relative to the clip.
  // In clips. It is 2 if one client could take another's place, and otherwise 1.
  double sensitivity = 1;
  double sample_rate = 1;
  // The clients whose updates it has. Nothing if that is secret or unknown, and then the release
  // counts for every client.
  std::optional<std::vector<std::string>> clients;
};

// The privacy that the clients of a run have lost. The cost of a call follows the release's cohort,
// and not the number of clients.
class PrivacyLoss {
 public:
  void Add(const Release& release);

  // The epsilon of the client that has lost the most.
  double Epsilon(double delta) const;

  // The same, if that client were also in `count` releases like `next`.
  double EpsilonAfter(const Release& next, double delta, uint64_t count = 1) const;

 private:
  Accountant of_every_client_;
  // For each client, the precision of the releases that named it. See Accountant::AddUnsampled.
  std::map<std::string, double> precisions_;
  double largest_precision_ = 0;
};

}  // namespace fedagg
