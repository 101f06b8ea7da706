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
  std::optional<std::string> WhyNotTheseClients() override;
  bool ReplaceCohort(Selection& selection) override;
  void OnUpdate(const std::string& name, const TaskResponse& response) override;
  void OnTrained() override;
  void AdvancePhase() override;
  std::string WaitingForUpdates() const override;
  void StopTraining(const std::string& reason) override;

  void Drop(const std::string& name, TaskEnd end, std::string reason);
  Partition GroupFreeClients();
  std::optional<std::string> WhyTooFew(size_t clients, size_t groups) const;
  std::optional<std::string> WhyNoModel() const;
  void RecordExposedGroups();
  void BeginNextPhase();

  std::map<std::string, Contributor> contributors_;
  // What the attempts before this one have unmasked.
  const Unmasking earlier_ = progress_.privacy().UnmaskingOf(progress_.round() + 1);
  bool has_lost_a_client_ = false;
  std::optional<SecureExchange> exchange_;  // Set only during its three phases.
};

}  // namespace fedagg
