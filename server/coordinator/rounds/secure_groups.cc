#include "server/coordinator/rounds/secure_groups.h"

#include <algorithm>
#include <ranges>

#include "core/math/indices.h"
#include "core/secure/graph.h"
#include "proto/client_name.h"

namespace fedagg {
namespace {

SecureGroup GroupOf(std::vector<Contributor> members, const SecurePlan& plan, size_t min_survivors,
                    bool is_repeated) {
  secure::GroupTerms terms{.size = static_cast<uint32_t>(members.size()),
                           .ranges = members.front().offer.ranges,
                           .max_weight = plan.max_weight};
  for (const Contributor& member : members) {
    terms.total_weight += terms.WeightOf(member.examples);
    std::ranges::transform(terms.ranges, member.offer.ranges, terms.ranges.begin(),
                           std::ranges::max);
  }
  terms.total_weight = plan.fixed_total_weight.value_or(terms.total_weight);
  // In a large group, the threshold counts only the neighbours of one member.
  min_survivors = std::max<size_t>(min_survivors, secure::Graph(terms.size).threshold());
  return {std::move(members), std::move(terms), min_survivors, is_repeated};
}

void LeaveOut(const std::vector<Contributor>& clients, const std::string& reason,
              Partition& partition) {
  for (const Contributor& client : clients) partition.left_out[client.name] = reason;
}

// Takes the clients of the earlier groups out of `clients`.
void RepeatGroups(const Unmasking& earlier, const SecurePlan& plan,
                  std::vector<Contributor>& clients, Partition& partition) {
  std::map<std::string, size_t> group_of;
  for (size_t group = 0; group < earlier.groups.size(); ++group) {
    for (const std::string& identity : earlier.groups[group]) group_of[identity] = group;
  }
  std::vector<std::vector<Contributor>> returned(earlier.groups.size());
  std::erase_if(clients, [&](const Contributor& client) {
    const auto entry = group_of.extract(client.identity);
    if (entry) returned[entry.mapped()].push_back(client);
    return !entry.empty();
  });
  for (const auto& [missing, group] : group_of) {
    LeaveOut(
        std::exchange(returned[group], {}),
        fmt::format("an earlier attempt unmasked its sum with {}, which is missing now. Another "
                    "sum would reveal the difference",
                    missing),
        partition);
  }
  for (std::vector<Contributor>& members : returned) {
    const size_t size = members.size();
    if (size > 0) partition.groups.push_back(GroupOf(std::move(members), plan, size, true));
  }
}

// Leaving one client out may make the group too small for another.
void LeaveOutUnmetDemands(const SecurePlan& plan, std::vector<Contributor>& clients,
                          Partition& partition) {
  while (!clients.empty()) {
    const size_t size = plan.bucket.value_or(clients.size());
    const auto is_unmet = [&](const Contributor& client) { return client.min_cohort > size; };
    for (const Contributor& client : clients | std::views::filter(is_unmet)) {
      partition.left_out[client.name] = UnmetDemand(client);
    }
    if (std::erase_if(clients, is_unmet) == 0) return;
  }
}

}  // namespace

Contributor Contributor::Of(const Connection& connection) {
  const std::string& name = connection.name;
  const auto& [min_cohort, process] = connection.masking;
  return {name, name.starts_with(kUnnamedPrefix) ? std::string(kUnnamedPrefix) + process : name,
          min_cohort};
}

std::string UnmetDemand(const Contributor& client) {
  return fmt::format("it demands a sum of at least {} clients", client.min_cohort);
}

Partition FormGroups(std::vector<Contributor> contributors, const SecurePlan& plan,
                     const Unmasking& earlier, Random random) {
  Partition partition;
  std::vector<Contributor> clients;
  std::ranges::sort(contributors, {}, &Contributor::name);
  std::vector<size_t> order = Indices(contributors.size());
  random.Shuffle(order);
  for (const size_t i : order) {
    if (contributors[i].examples > 0) {
      clients.push_back(std::move(contributors[i]));
    } else {
      partition.left_out[contributors[i].name] =
          "it has no examples, so it would hide no other step";
    }
  }
  RepeatGroups(earlier, plan, clients, partition);
  LeaveOutUnmetDemands(plan, clients, partition);

  const size_t min_size = plan.bucket.value_or(secure::kMinGroupSize);
  if (!plan.bucket && !partition.groups.empty()) {
    LeaveOut(clients, "the round repeats the sum of an earlier attempt", partition);
  } else if (clients.size() < min_size) {
    LeaveOut(clients, fmt::format("a secure sum needs {} clients", min_size), partition);
  } else {
    std::vector<std::vector<Contributor>> groups(plan.bucket ? clients.size() / min_size : 1);
    for (size_t i = 0; i < clients.size(); ++i) {
      groups[i % groups.size()].push_back(std::move(clients[i]));
    }
    for (auto& members : groups) {
      partition.groups.push_back(GroupOf(std::move(members), plan, min_size, false));
    }
  }
  return partition;
}

}  // namespace fedagg
