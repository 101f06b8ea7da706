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

  // `print` is called by one thread at a time.
  explicit ConsoleObserver(Print print) : print_(std::move(print)) {}

  void OnPlan(const RunPlan& plan) override { rounds_ = plan.rounds; }

  void OnFleet(std::span<const std::pair<std::string, ClientRecord>> strongest_first) override {
    print_(FleetTable(strongest_first));
  }

  void OnAttempt(const RoundRecord& record) override { print_(ProgressLine(record, rounds_)); }

 private:
  uint64_t rounds_ = 0;
  Print print_;
};

}  // namespace fedagg
