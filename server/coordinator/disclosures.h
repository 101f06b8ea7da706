#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/privacy/privacy_loss.h"

// What a run has let out about its clients. A crash or an older checkpoint cannot take that back,
// so these records are stored before it happens, and apart from the checkpoints.
namespace fedagg {

// A line of the privacy ledger.
struct LedgerEntry {
  Release release;
  double epsilon = 0;  // Of the whole run, with this release.
  double delta = 0;
};

// The groups whose sums the server may have learned in one round of secure aggregation. If the
// round is tried again, a client of such a group may be summed only with exactly the same clients.
// Otherwise the difference between two sums could be one client's step.
struct Unmasking {
  uint64_t round = 0;
  uint64_t attempt = 0;
  // A client is its name. An unnamed client is known by its process, since its name may change.
  std::vector<std::vector<std::string>> groups;
};

struct Disclosures {
  PrivacyLoss loss;
  std::map<uint64_t, Unmasking> unmaskings;  // By round.
};

}  // namespace fedagg
