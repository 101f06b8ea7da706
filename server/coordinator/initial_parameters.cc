#include "server/coordinator/initial_parameters.h"

#include <algorithm>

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
  if (offers_.size() > 1) return ChooseByAgreement();
  if (offers_.empty()) {
    if (without_parameters_ > failures_) return Choice{};
    return Fail("no client gave usable initial parameters{}; {}", last_failure_, kAdvice);
  }
  const auto& [client, summary] = *offers_.begin();
  if (tolerated_ == 0) return Choice{client};
  if (const Status ordinary = CheckOrdinaryScale(*summary); !ordinary.ok()) {
    return Fail("only {} gave initial parameters, and they are not plausible ({}); {}", client,
                ordinary.error().message, kAdvice);
  }
  return Choice{
      client,
      {fmt::format("only {} gave initial parameters, so no other client confirms them", client)}};
}

Result<InitialParameters::Choice> InitialParameters::ChooseByAgreement() const {
  std::string first_difference;
  for (const std::string& client : asked_) {
    if (!offers_.contains(client)) continue;
    Choice choice{client};
    for (const auto& [other, summary] : offers_) {
      const Status same = CheckSameLayoutAndScale(*offers_.at(client), *summary);
      if (same.ok() || other == client) continue;
      choice.warnings.push_back(
          fmt::format("the initial parameters of {} differ from those of {}: {}", other, client,
                      same.error().message));
    }
    if (2 * choice.warnings.size() < offers_.size()) return choice;
    if (first_difference.empty()) first_difference = choice.warnings.front();
  }
  return Fail("no client's initial parameters agree with most of the {} that came ({}); {}",
              offers_.size(), first_difference, kAdvice);
}

}  // namespace fedagg
