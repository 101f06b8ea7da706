#include "client/sdk/secure_session.h"

#include "proto/native/secure.h"

namespace fedagg::sdk {

SecureSession::SecureSession(const ClientOptions& options)
    : demands_it_(options.secure_aggregation || options.min_cohort > 0),
      min_cohort_(options.min_cohort) {}

// Most clients answer a request for parameters with their model as it is, which after a fit is the
// update. And a client that has restarted may have loaded its own trained model.
Status SecureSession::Admit(const Job& job) {
  if (job.key.kind == v1::Task::PARAMETERS && (demands_it_ || has_hidden_training_)) {
    return Fail("under secure aggregation it does not show its parameters");
  }
  if (job.key.kind != v1::Task::FIT) return {};
  participant_.reset();
  const bool is_secure = job.secure && std::holds_alternative<secure::FitTerms>(*job.secure);
  if (!is_secure && (demands_it_ || job.secure)) {
    return Fail("it demands secure aggregation, but the server has no --secure-aggregation");
  }
  has_hidden_training_ |= is_secure;
  return {};
}

Status SecureSession::HideUpdate(const Job& job, Outcome& outcome) {
  SealedModel trained = std::exchange(outcome.model, nullptr);
  secure::Step step = FEDAGG_TRY(
      secure::Step::Make(std::get<secure::FitTerms>(*job.secure), job.model, std::move(trained)));
  // With differential privacy the server uses neither of these, so they need not leave the client.
  if (step.terms().clip) {
    outcome.answer.set_examples(1);
    outcome.answer.clear_values();
  }
  participant_.emplace(std::move(step), outcome.answer.examples(), min_cohort_);
  *outcome.answer.mutable_secure() = native::ToProto(participant_->MakeOffer());
  return {};
}

Result<Outcome> SecureSession::Answer(const Job& job) {
  if (!participant_ || !job.secure) return Fail("it holds no step for this sum");
  Outcome outcome;
  if (const auto* mask = std::get_if<secure::MaskRequest>(&*job.secure)) {
    outcome.model = std::make_shared<Model>(FEDAGG_TRY(participant_->Mask(*mask)));
    return outcome;
  }
  const auto* share = std::get_if<secure::ShareRequest>(&*job.secure);
  const auto* unmask = std::get_if<secure::UnmaskRequest>(&*job.secure);
  if (share == nullptr && unmask == nullptr) return Fail("the terms of a fit came without a fit");
  *outcome.answer.mutable_secure() = native::ToProto(
      FEDAGG_TRY(share != nullptr ? participant_->Share(*share) : participant_->Unmask(*unmask)));
  return outcome;
}

}  // namespace fedagg::sdk
