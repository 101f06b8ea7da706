#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/math/random.h"
#include "server/selection/profile.h"
#include "server/selection/records.h"

namespace fedagg {

enum class Presence { kFree, kBusy, kAway };

inline uint64_t HashName(std::string_view name) { return Random(0).Fork(name).Next(); }

// A view of one client for selection. The fields that every pass reads are copied here, because the
// originals are scattered in memory.
struct Candidate {
  // `its_profile` is null if the client is away, or has not reported its properties yet.
  Candidate(std::string_view its_name, uint64_t its_name_hash, Presence its_presence,
            const Profile* its_profile, const ClientStats& its_stats, bool has_fit)
      : name(its_name),
        name_hash(its_name_hash),
        presence(its_presence),
        trains(has_fit),
        eligible(has_fit && its_profile != nullptr && !its_profile->unmet),
        profile(its_profile),
        estimated_speed(its_profile != nullptr ? its_profile->estimated_speed : std::nullopt),
        stats(its_stats) {}

  // Each name has its own random stream, so the order in which clients joined makes no difference.
  Random RandomFor(const Random& random) const { return random.Fork(name_hash); }

  std::string_view name;
  uint64_t name_hash;  // HashName(name).
  Presence presence;
  bool trains;    // False for a client that only evaluates.
  bool eligible;  // The client trains, has a profile, and meets --require.
  const Profile* profile;
  std::optional<double> estimated_speed;
  ClientStats stats;
};

// Describes the attempt that needs a cohort.
struct SelectionRequest {
  uint64_t round;
  size_t updates;  // How many updates the attempt wants.
  size_t quorum;
  double fair_credit;  // By how many updates the fair share is ahead of its target.
  Random random;
  bool uses_failures = true;  // Set it to false to ignore past failures, which depend on timing.
  bool is_retry = false;      // In a retry, no place goes to a client that may be slow.
};

// The candidates that a policy may choose from.
using Pool = std::span<const Candidate* const>;

// A chosen candidate, with the reason and the score to record.
struct Pick {
  const Candidate* candidate;
  std::string_view reason;
  std::optional<double> score;
};

}  // namespace fedagg
