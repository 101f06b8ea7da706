#pragma once

#include <functional>
#include <string_view>

#include "server/observe/observer.h"
#include "server/observe/report.h"

namespace fedagg {

// Prints the table of the fleet, and a progress line for each attempt.
class ConsoleObserver final : public RunObserver {
 public:
  using Print = std::function<void(std::string_view)>;

  // `rounds` is how many rounds the run is to have. `print` is called by one thread at a time.
  ConsoleObserver(uint64_t rounds, Print print) : rounds_(rounds), print_(std::move(print)) {}

  void OnFleet(std::span<const std::pair<std::string, ClientRecord>> strongest_first) override {
    print_(FleetTable(strongest_first));
  }

  void OnAttempt(const RoundRecord& record) override { print_(ProgressLine(record, rounds_)); }

 private:
  uint64_t rounds_;
  Print print_;
};

}  // namespace fedagg
