#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

// What selection remembers and tells. The run folder stores these.
namespace fedagg {

// What has been learned of a client from its fits. Round 0 means never.
struct ClientStats {
  uint64_t used = 0;  // Its updates that went into a model.
  uint64_t last_used = 0;
  uint64_t last_selected = 0;
  uint64_t failures = 0;          // In a row.
  std::optional<double> seconds;  // From task to answer, smoothed.
  std::optional<double> utility;  // As Oort has it.
};

struct SelectedClient {
  std::string reason;
  std::string hardware_class;
  std::optional<double> score;  // By which the policy chose.
  bool reserved = false;        // It holds a place of the fair share.
};

// Why each client was or was not chosen for an attempt.
struct Selection {
  std::string policy;
  std::map<std::string, SelectedClient> chosen;
  std::map<std::string, std::vector<std::string>> passed_over;  // Names, by reason.
};

}  // namespace fedagg
