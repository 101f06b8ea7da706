#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/result.h"
#include "server/coordinator/messages.h"

namespace fedagg {

// Collects the clients' answers to get_parameters, and chooses the first model among them.
class InitialParameters {
 public:
  struct Choice {
    std::optional<std::string> client;  // Nothing if round 1 should start with no tensors.
    std::vector<std::string> warnings;
  };

  // `tolerated` is the number of faulty clients that the rule is configured to tolerate.
  explicit InitialParameters(size_t tolerated) : tolerated_(tolerated) {}

  // How many usable answers to collect, so that most of them come from honest clients.
  size_t wanted() const { return 2 * tolerated_ + 1; }
  size_t usable() const { return offers_.size(); }

  bool WasAsked(const std::string& client) const;
  // Choose prefers clients in the order in which they were asked.
  void OnAsked(const std::string& client) { asked_.push_back(client); }
  void OnOffered(const std::string& client, std::shared_ptr<const ModelSummary> summary);
  void OnNotImplemented() { ++without_parameters_; }
  void OnFailed(const std::string& client, const std::string& reason);
  // Allows the client to be asked again if it comes back.
  void OnDisconnected(const std::string& client) { std::erase(asked_, client); }

  // Chooses the first client whose model agrees with most of the offered models. If there are so
  // few offers that all could be faulty, and other clients were asked but gave none, no offer is
  // taken.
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
