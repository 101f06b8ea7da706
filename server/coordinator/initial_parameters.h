#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/result.h"
#include "server/coordinator/messages.h"

namespace fedagg {

// The clients' answers to get_parameters, and the choice of the first model among them.
class InitialParameters {
 public:
  struct Choice {
    std::optional<std::string> client;  // Nothing if round one is to start with no tensors.
    std::vector<std::string> warnings;
  };

  // `tolerated` is the number of faulty clients that the rule is set for.
  explicit InitialParameters(size_t tolerated) : tolerated_(tolerated) {}

  // How many usable answers the choice should have, so that most of them are honest.
  size_t wanted() const { return 2 * tolerated_ + 1; }
  size_t usable() const { return offers_.size(); }

  bool WasAsked(const std::string& client) const;
  // Clients are asked strongest first, and are preferred in that order.
  void OnAsked(const std::string& client) { asked_.push_back(client); }
  void OnOffered(const std::string& client, std::shared_ptr<const ModelSummary> summary);
  void OnNone() { ++without_parameters_; }
  void OnFailed(const std::string& client, const std::string& reason);
  // The client may be asked again.
  void OnDisconnected(const std::string& client) { std::erase(asked_, client); }

  // The strongest client whose model agrees with most of those offered. Offers that could all be
  // faulty are not taken if other clients were asked and gave none.
  Result<Choice> Choose() const;

 private:
  Result<Choice> ChooseByAgreement(Status (*check_same)(const ModelSummary&,
                                                        const ModelSummary&)) const;

  size_t tolerated_;
  std::vector<std::string> asked_;
  std::map<std::string, std::shared_ptr<const ModelSummary>> offers_;
  size_t without_parameters_ = 0;
  size_t failures_ = 0;
  std::string last_failure_;
};

}  // namespace fedagg
