#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What selection remembers and reports. The run folder stores these records.
namespace fedagg {

// Statistics of one client's fits. In a field that holds a round, 0 means never.
struct ClientStats {
  uint64_t used = 0;  // How many of its updates went into a model.
  uint64_t last_used = 0;
  uint64_t last_selected = 0;
  uint64_t failures = 0;          // How many of its latest fits failed in a row.
  std::optional<double> seconds;  // The smoothed time from task to answer.
  std::optional<double> utility;  // Oort's statistical utility: examples times loss.
  int64_t examples = 0;           // Of its latest update in an asynchronous round.
};

struct SelectedClient {
  std::string reason;
  std::string hardware_class;
  std::optional<double> score;  // The score by which the policy chose, if it has scores.
  bool reserved = false;        // The client has a place that the fair share reserved.
};

// The policy of a Selection whose clients are secret, and so are not recorded.
inline constexpr std::string_view kSecretPolicy = "secret";

// Why each client was or was not chosen for an attempt.
struct Selection {
  std::string policy;
  std::map<std::string, SelectedClient> chosen;
  std::map<std::string, std::vector<std::string>> passed_over;  // For each reason, the names.
  std::map<std::string, size_t> unlisted;  // For each reason that has too many names, their number.
};

}  // namespace fedagg
