#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/math/random.h"
#include "server/selection/profile.h"
#include "server/selection/records.h"

namespace fedagg {

enum class Presence { kFree, kBusy, kAway };

inline uint64_t TicketOf(std::string_view name) { return Random(0).Fork(name).Next(); }

// A view of one client. What every pass reads is copied, since the originals lie all over memory.
struct Candidate {
  // `told` is null if it is away, or has yet to tell its properties.
  Candidate(std::string_view its_name, uint64_t its_ticket, Presence where, const Profile* told,
            const ClientStats& learned, bool has_fit)
      : name(its_name),
        ticket(its_ticket),
        presence(where),
        trains(has_fit),
        eligible(has_fit && told != nullptr && !told->unmet),
        profile(told),
        pace(told != nullptr ? told->pace : std::nullopt),
        track(learned) {}

  // Each name draws a lot of its own, so the order in which clients joined makes no difference.
  Random Lot(const Random& random) const { return random.Fork(ticket); }

  std::string_view name;
  uint64_t ticket;  // TicketOf(name).
  Presence presence;
  bool trains;  // False for a client that only evaluates.
  bool eligible;
  const Profile* profile;
  std::optional<double> pace;
  ClientStats track;
};

// The attempt that a cohort is for.
struct SelectionRequest {
  uint64_t round;
  size_t updates;  // That it wants.
  size_t quorum;
  double fair_credit;  // Updates by which the fair share is ahead.
  Random random;
  bool minds_failures = true;  // Which depend on timing.
  bool is_retry = false;       // Then no place is risked on a client that may be slow.
};

using Pool = std::span<const Candidate* const>;

struct Pick {
  const Candidate* candidate;
  std::string_view reason;
  std::optional<double> score;
};

}  // namespace fedagg
