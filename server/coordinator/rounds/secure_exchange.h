#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/coordinator/client_registry.h"
#include "server/coordinator/rounds/secure_groups.h"
#include "server/coordinator/step_context.h"

namespace fedagg {

// The server's side of the three exchanges that follow the fits of a secure round: sharing, masking
// and unmasking. All groups go through them together. It passes on the clients' messages, and drops
// the clients and the groups that cannot go on.
class SecureExchange {
 public:
  // Is told of each client whose step will not be in any sum.
  using OnDropped = std::function<void(const std::string& name, TaskEnd end, std::string reason)>;

  // `step` and `clients` must outlive this object.
  SecureExchange(StepContext& step, ClientRegistry& clients, std::vector<SecureGroup> groups,
                 OnDropped on_dropped);

  // Call these in order, each after EndStage of the one before.
  void BeginSharing();
  void BeginMasking();
  void BeginUnmasking();

  // Returns false if the client's answer was not awaited.
  bool OnAnswer(const Connection& connection, const Answer& answer);
  void OnLeft(const Connection& connection, const std::string& reason);

  std::set<ConnectionId> awaited() const;
  bool is_waiting() const { return !awaited_.empty(); }

  // Gives up on the awaited clients for this reason, and drops the groups that are too short now.
  void EndStage(const std::string& why_no_answer);

  // The number of groups that may still give a sum.
  size_t groups() const;

  // The groups whose sums the server has been able to learn, or is about to, as in an Unmasking.
  std::vector<std::vector<std::string>> ExposedGroups() const;

  // Call it after the last stage.
  std::vector<MaskedGroup> TakeResults();

 private:
  enum class Stage { kSharing, kMasking, kUnmasking };

  struct Group : SecureGroup {
    std::set<secure::Member> active;  // Empty if the group has been dropped.
    std::map<secure::Member, secure::Parcels> sealed_for;
    secure::Transcript transcript;
    bool is_beyond_recovery = false;  // No answer that may still come could unmask the sum.
  };

  struct Place {
    size_t group;
    secure::Member member;
  };

  void SendToAll(Stage stage, const std::function<secure::Request(Group&, secure::Member)>& make);
  void TakeReply(Place place, const TaskResponse& response);
  void OnNoAnswer(Place place, TaskEnd end, const std::string& reason);
  void DropUnmetDemands(size_t index);
  void DropGroup(Group& group, const std::string& reason);

  StepContext& step_;
  ClientRegistry& clients_;
  const OnDropped on_dropped_;
  std::vector<Group> groups_;
  Stage stage_ = Stage::kSharing;
  std::map<ConnectionId, Place> awaited_;
};

}  // namespace fedagg
