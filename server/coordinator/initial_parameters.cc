#include "server/coordinator/initial_parameters.h"

#include <algorithm>

#include "core/text/text.h"
#include "core/update/summary.h"

namespace fedagg {
namespace {

constexpr std::string_view kAdvice = "--initial-model starts from a file instead";

}  // namespace

bool InitialParameters::WasAsked(const std::string& client) const {
  return std::ranges::find(asked_, client) != asked_.end();
}

void InitialParameters::OnOffered(const std::string& client,
                                  std::shared_ptr<const ModelSummary> summary) {
  offers_[client] = std::move(summary);
}

void InitialParameters::OnFailed(const std::string& client, const std::string& reason) {
  ++failures_;
  last_failure_ = fmt::format(" ({}: {})", client, reason);
}

Result<InitialParameters::Choice> InitialParameters::Choose() const {
  const size_t without_offer = without_parameters_ + failures_;
  if (offers_.size() > tolerated_ || (!offers_.empty() && without_offer == 0)) {
    if (offers_.size() == 1) return Choice{offers_.begin()->first};
    // Compare dtypes first, so that one client cannot choose the precision against a majority.
    auto choice = ChooseByAgreement(CheckSameDTypesAndScale);
    return choice.ok() ? choice : ChooseByAgreement(CheckSameLayoutAndScale);
  }
  const std::string unconfirmed =
      fmt::format("only {} gave initial parameters, and a robust rule needs {} that agree",
                  Pluralize(offers_.size(), "client"), tolerated_ + 1);
  if (without_parameters_ > failures_)
    return offers_.empty() ? Choice{} : Choice{.warnings = {unconfirmed}};
  return Fail("{}{}; {}",
              offers_.empty() ? "no client gave usable initial parameters" : unconfirmed,
              last_failure_, kAdvice);
}

Result<InitialParameters::Choice> InitialParameters::ChooseByAgreement(
    Status (*check_same)(const ModelSummary&, const ModelSummary&)) const {
  const size_t needed = std::max(offers_.size() / 2, std::min(tolerated_, offers_.size() - 1)) + 1;
  std::string first_difference;
  for (const std::string& client : asked_) {
    if (!offers_.contains(client)) continue;
    Choice choice{client};
    for (const auto& [other, summary] : offers_) {
      const Status same = check_same(*offers_.at(client), *summary);
      if (same.ok() || other == client) continue;
      choice.warnings.push_back(
          fmt::format("the initial parameters of {} differ from those of {}: {}", other, client,
                      same.error().message));
    }
    if (offers_.size() - choice.warnings.size() >= needed) return choice;
    if (first_difference.empty()) first_difference = choice.warnings.front();
  }
  return Fail("no client's initial parameters agree with most of the {} that came ({}); {}",
              offers_.size(), first_difference, kAdvice);
}

}  // namespace fedagg
