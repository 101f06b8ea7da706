#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "core/concurrency/ticker.h"
#include "server/transport/supernode/node.h"
#include "server/transport/supernode/node_authentication.h"

namespace fedagg::supernode {

// The nodes that have been heard from lately, by their keys. Thread-safe.
class NodeTable {
 public:
  NodeTable(NodeContext& context, Authenticator& authenticator)
      : context_(context), authenticator_(authenticator) {}

  // Returns null if the node has not joined this server.
  std::shared_ptr<Node> Find(const std::string& fingerprint) const;

  // Has the node join if it is not in the table. Returns null after Stop.
  std::shared_ptr<Node> FindOrJoin(const AuthenticatedNode& caller, const std::string& address);

  // The node's process has ended or started anew, so its tasks are lost.
  void Remove(const std::string& fingerprint, const std::string& reason);

  // Dismisses every node, which also ends their polls.
  void Stop();

 private:
  void RemoveSilentNodes();

  NodeContext& context_;
  Authenticator& authenticator_;

  mutable std::mutex mutex_;  // Guards the next two members.
  std::map<std::string, std::shared_ptr<Node>> nodes_;
  bool is_stopped_ = false;

  Ticker ticker_{std::chrono::seconds(1), [this] { RemoveSilentNodes(); }};
};

}  // namespace fedagg::supernode
