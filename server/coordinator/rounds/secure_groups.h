#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/math/random.h"
#include "core/secure/messages.h"
#include "server/coordinator/client_registry.h"
#include "server/coordinator/plan.h"

namespace fedagg {

// A client whose step may go into a secure sum.
struct Contributor {
  static Contributor Of(const Connection& connection);

  std::string name;
  std::string identity;  // How an Unmasking knows this client.
  size_t min_cohort;

  // These come with the client's fit.
  int64_t examples = 1;
  secure::Offer offer;
};

// The clients whose steps are to make one sum.
struct SecureGroup {
  std::vector<Contributor> members;  // A client's position here is its secure::Member.
  secure::GroupTerms terms;
  size_t min_survivors;  // With fewer masked steps, the group is never unmasked.
  bool is_repeated;      // An earlier attempt has unmasked exactly these clients.
};

struct Partition {
  std::vector<SecureGroup> groups;
  std::map<std::string, std::string> left_out;  // The reason, by client.
};

// Divides the contributors into buckets, or makes one group of them. Clients that are left over
// make some buckets larger. A group of `earlier` is kept as it was, or left out if a member is
// missing. A client is left out if it demands a larger group than it could get.
Partition FormGroups(std::vector<Contributor> contributors, const SecurePlan& plan,
                     const Unmasking& earlier, Random random);

// The reason to record for a client whose demand is not met.
std::string UnmetDemand(const Contributor& client);

}  // namespace fedagg
