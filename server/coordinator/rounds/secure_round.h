#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/coordinator/rounds/secure_exchange.h"
#include "server/coordinator/rounds/sync_round.h"

namespace fedagg {

// One attempt at a round with secure aggregation. The cohort trains as in any synchronous round,
// but keeps its steps. The phases sharing, masking and unmasking then give the server only their
// sums. Nothing is unmasked unless the sums are enough for a model.
class SecureRound final : public SyncRound {
 public:
  using SyncRound::SyncRound;

  void OnLeft(const Connection& connection, const std::string& reason) override;
  bool OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) override;

 private:
  uint64_t AttemptToDraw() const override;
  void OnUpdate(const std::string& name, const TaskResponse& response) override;
  void OnTrained() override;
  void AdvancePhase() override;
  std::string WaitingForUpdates() const override;
  void StopTraining(const std::string& reason) override;

  void Drop(const std::string& name, TaskEnd end, std::string reason);
  std::optional<std::string> WhyNoModel() const;
  void RecordExposedGroups();
  void BeginNextPhase();

  std::map<std::string, Contributor> contributors_;
  Unmasking earlier_;  // By the attempts before this one.
  bool has_lost_a_client_ = false;
  std::optional<SecureExchange> exchange_;  // Set only during its three phases.
};

}  // namespace fedagg
