#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/coordinator/client_registry.h"
#include "server/coordinator/membership.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/privacy_account.h"
#include "server/coordinator/step_context.h"

namespace fedagg {

// How far a run has come: everything that lasts from one stage to the next, except the clients. It
// counts rounds and failed attempts, tracks the best model, and builds the state to save.
class RunProgress {
 public:
  // `saved` is the state of a resumed run. Its clients and members are ignored, because they belong
  // to `clients` and `membership`. The references must outlive this object.
  RunProgress(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
              Membership& membership, std::optional<CoordinatorState> saved);

  bool is_resumed() const { return is_resumed_; }

  // Whether enough clients have joined at some time since this process started.
  bool has_gathered() const { return has_gathered_; }
  void OnGathered() { has_gathered_ = true; }

  // Whether tasks can carry a model. A resumed run also must adopt its model first.
  bool has_model() const { return has_model_; }
  bool started_empty() const { return started_empty_; }
  void OnFirstModel(bool is_empty);

  // The last round that is complete. In a resumed run, it may be a round that awaits evaluation.
  uint64_t round() const { return state_.round; }

  // The round that made the global model. It is ahead of round() while that model is evaluated.
  uint64_t model_round() const { return model_round_; }
  void OnModelCommitted(uint64_t round) { model_round_ = round; }

  double fair_credit() const { return state_.fair_credit; }

  PrivacyAccount& privacy() { return privacy_; }
  const PrivacyAccount& privacy() const { return privacy_; }

  // Whether the plan asks for no more rounds, or its privacy budget allows none.
  bool IsComplete() const;

  // Whether the run was resumed from a model that was committed but not evaluated. It stays true
  // until that attempt ends, so a run that is stopped before then is not complete.
  bool awaits_evaluation() const { return state_.unevaluated.has_value(); }

  // Both return the record of the attempt that starts now. ResumeAttempt is for a run that
  // awaits_evaluation().
  RoundRecord BeginAttempt();
  RoundRecord ResumeAttempt();
  bool has_attempted() const { return has_attempted_; }

  // Call it for a late answer between two attempts. The next attempt's record lists the client.
  void OnLateAnswer(const std::string& name);

  // Allows one more failed attempt at the current round.
  void AllowExtraAttempt() { ++extra_attempts_; }

  // Whether the round may be tried again if `attempt` fails.
  bool MayRetryAfter(uint64_t attempt) const {
    return attempt < plan_.max_failed_rounds + extra_attempts_;
  }

  // Warns if one client has nearly all the weight of the round, unless the last warning was about
  // the same client.
  void WarnOfDominantClient(const RoundRecord& record);

  // Updates the counts, the clients' histories and the best model, and saves them with the record.
  void EndAttempt(RoundRecord record, bool was_interrupted);

  CoordinatorState StateToSave() const;

 private:
  void CountUsedUpdates(const RoundRecord& record);
  void UpdateBestModel(const RoundRecord& record, bool was_interrupted);

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;
  Membership& membership_;

  PrivacyAccount privacy_;
  const bool is_resumed_;
  CoordinatorState state_;  // Its clients and members are always empty. StateToSave adds them.
  uint64_t model_round_;
  size_t extra_attempts_;  // Failed attempts at this round that count towards no limit.
  bool has_gathered_ = false;
  bool has_model_ = false;
  bool started_empty_ = false;  // The first model has no tensors.
  bool has_attempted_ = false;
  std::vector<std::string> late_;
  std::string last_dominant_client_;
};

}  // namespace fedagg
