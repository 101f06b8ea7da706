#include "server/coordinator/membership.h"

#include <algorithm>
#include <utility>

#include "core/crypto/secret_random.h"
#include "core/text/text.h"
#include "server/selection/cohort.h"

namespace fedagg {
namespace {

// `candidates` is how many clients there are to choose from.
SelectionRequest RequestFor(const RunPlan& plan, const Quorum& quorum,
                            const Membership::Attempt& attempt, size_t candidates) {
  return {.round = attempt.round,
          .updates = plan.selection.by_hook
                         ? candidates
                         : plan.CohortSize(quorum.eligible()).value_or(candidates),
          .quorum = std::max(quorum.needed(), plan.rule_minimum),
          .fair_credit = attempt.fair_credit,
          .random = Random(plan.seed).Fork(attempt.round).Fork(attempt.number),
          .is_retry = attempt.number > 1};
}

class OpenMembership : public Membership {
 public:
  OpenMembership(const RunPlan& plan, const ClientRegistry& clients)
      : Membership(plan), plan_(plan), clients_(clients) {}

  const std::set<std::string>& members() const override { return no_members_; }

  std::optional<std::string> WhyNotAdmitted(const ClaimedName&) const override {
    return std::nullopt;
  }

  ScalarMap OnAdmitted(ClientRecord& history, const ScalarMap& reported) override {
    history.trains = true;  // A client that had no fit may be another program now.
    return reported;
  }

  Status OnSurveyed() override { return {}; }

  std::vector<std::string> ParameterSources() const override { return clients_.StrongestFirst(); }

  std::optional<std::string> CheckCohort(const Attempt&,
                                         const ClientRegistry::Counts& counts) override {
    quorum().SetEligible(counts.eligible);
    return quorum().WhyTooFew(counts.free);
  }

  Selection DrawCohort(const Attempt& attempt) const override {
    const std::vector<Candidate> candidates = clients_.Candidates();
    return ChooseCohort(candidates, plan_.selection,
                        RequestFor(plan_, quorum(), attempt, candidates.size()));
  }

  std::optional<std::string_view> whole_cohort_rule() const override { return std::nullopt; }
  bool needs_every_evaluation() const override { return false; }

 protected:
  const RunPlan& plan_;
  const ClientRegistry& clients_;

 private:
  const std::set<std::string> no_members_;
};

// Each client's coin is independent of all else, and comes from no seed.
class SampledMembership final : public OpenMembership {
 public:
  using OpenMembership::OpenMembership;

  Selection DrawCohort(const Attempt&) const override {
    Selection selection{.policy = std::string(kSecretPolicy)};
    for (const Candidate& candidate : clients_.Candidates()) {
      const bool can_train = candidate.eligible && candidate.presence == Presence::kFree;
      if (can_train && crypto::FlipCoin(*plan_.sample_rate)) {
        selection.chosen.try_emplace(std::string(candidate.name));
      }
    }
    return selection;
  }
};

class FixedMembership final : public Membership {
 public:
  FixedMembership(const RunPlan& plan, ClientRegistry& clients,
                  std::optional<std::set<std::string>> saved)
      : Membership(plan),
        plan_(plan),
        clients_(clients),
        is_resumed_(saved.has_value()),
        members_(std::move(saved).value_or(std::set<std::string>())) {
    ReadProfiles();
  }

  const std::set<std::string>& members() const override { return members_; }

  std::optional<std::string> WhyNotAdmitted(const ClaimedName& name) const override {
    if (!name.ok()) return name.error().message;
    if (!*name) return "--deterministic needs every client to have a name";
    if (members_.empty() ? !HasTooManyClients() : members_.contains(**name)) return std::nullopt;
    return fmt::format("a --deterministic run keeps to its first {}, and {} is not among them",
                       Pluralize(plan_.min_clients, "client"), **name);
  }

  // A member keeps its first properties. Its free memory differs from one start to the next, and
  // the cohorts must not differ. For the same reason, a member that had no fit never trains.
  ScalarMap OnAdmitted(ClientRecord& history, const ScalarMap& reported) override {
    return members_.empty() ? reported : history.properties;
  }

  Status OnSurveyed() override {
    if (is_resumed_) return {};
    if (const size_t named = clients_.Count().introduced; named < plan_.min_clients) {
      return Fail("only {} of {} clients told their names within the --properties-timeout", named,
                  plan_.min_clients);
    }
    for (const auto& [id, connection] : clients_.connections()) {
      if (connection.introduced) members_.insert(connection.name);
    }
    ReadProfiles();
    return {};
  }

  // The order is by name, because free memory and clock speeds differ from one start to the next.
  std::vector<std::string> ParameterSources() const override {
    std::vector<std::string> names = clients_.StrongestFirst();
    std::ranges::sort(names, {}, [&](const std::string& name) {
      return std::pair(clients_.Find(name)->profile.unmet.has_value(), name);
    });
    return names;
  }

  std::optional<std::string> CheckCohort(const Attempt& attempt,
                                         const ClientRegistry::Counts&) override {
    quorum().SetEligible(std::ranges::count_if(profiles_, [](const Member& member) {
      return member.history->trains && !member.profile.unmet;
    }));
    const Selection selection = DrawCohort(attempt);
    for (const auto& [name, selected] : selection.chosen) {
      const Connection* connection = clients_.Find(name);
      if (connection == nullptr || connection->task) return "--deterministic needs " + name;
    }
    return quorum().WhyTooFew(selection.chosen.size());
  }

  // Draws from all members, whether they are present or not. Every attempt at a round draws as the
  // first attempt did.
  Selection DrawCohort(const Attempt& attempt) const override {
    std::vector<Candidate> candidates;
    candidates.reserve(profiles_.size());
    for (const auto& [name, name_hash, profile, history] : profiles_) {
      candidates.emplace_back(name, name_hash, Presence::kFree, &profile, history->stats,
                              history->trains);
    }
    SelectionRequest request =
        RequestFor(plan_, quorum(), {attempt.round, 1, attempt.fair_credit}, candidates.size());
    request.uses_failures = false;
    return ChooseCohort(candidates, plan_.selection, request);
  }

  std::optional<std::string_view> whole_cohort_rule() const override {
    return "--deterministic needs an answer from the whole cohort";
  }

  bool needs_every_evaluation() const override { return true; }

 private:
  struct Member {
    std::string name;
    uint64_t name_hash;
    Profile profile;
    const ClientRecord* history;
  };

  // The first comparison avoids a pass over all clients in the usual case.
  bool HasTooManyClients() const {
    return clients_.size() > plan_.min_clients && clients_.Count().introduced > plan_.min_clients;
  }

  void ReadProfiles() {
    profiles_.clear();
    for (const std::string& name : members_) {
      clients_.Restore(name);
      const ClientRecord& history = clients_.History(name);
      profiles_.push_back(
          {name, HashName(name), Profile::Of(history.properties, plan_.selection), &history});
    }
  }

  const RunPlan& plan_;
  ClientRegistry& clients_;
  const bool is_resumed_;
  std::set<std::string> members_;  // Empty until the first clients have reported their names.
  std::vector<Member> profiles_;   // One for each member, in the same order.
};

}  // namespace

std::unique_ptr<Membership> Membership::Make(const RunPlan& plan, ClientRegistry& clients,
                                             std::optional<std::set<std::string>> saved) {
  if (plan.sample_rate) return std::make_unique<SampledMembership>(plan, clients);
  if (!plan.deterministic) return std::make_unique<OpenMembership>(plan, clients);
  return std::make_unique<FixedMembership>(plan, clients, std::move(saved));
}

}  // namespace fedagg
