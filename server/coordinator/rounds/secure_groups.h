#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/math/random.h"
#include "core/secure/messages.h"
#include "server/coordinator/plan.h"

namespace fedagg {

// A client that has trained, and holds its step for a secure sum.
struct Contributor {
  // How an Unmasking knows this client.
  std::string Identity() const;

  std::string name;
  int64_t examples;
  secure::Offer offer;
};

// The clients whose steps are to make one sum.
struct SecureGroup {
  std::vector<Contributor> members;  // A client's position here is its secure::Member.
  secure::GroupTerms terms;
  size_t min_survivors;  // With fewer masked steps, the group is never unmasked.
};

struct Partition {
  std::vector<SecureGroup> groups;
  std::map<std::string, std::string> left_out;  // The reason, by client.
};

// Divides the contributors into buckets, or makes one group of them. Clients that are left over
// make some buckets larger. A group of `earlier` is kept as it was, or left out if a member is
// missing.
Partition FormGroups(std::vector<Contributor> contributors, const SecurePlan& plan,
                     const Unmasking& earlier, Random random);

}  // namespace fedagg
