#include "server/transport/supernode/node_table.h"

namespace fedagg::supernode {

std::shared_ptr<Node> NodeTable::Find(const std::string& fingerprint) const {
  const std::lock_guard lock(mutex_);
  const auto entry = nodes_.find(fingerprint);
  return entry != nodes_.end() ? entry->second : nullptr;
}

std::shared_ptr<Node> NodeTable::FindOrJoin(const AuthenticatedNode& caller,
                                            const std::string& address) {
  const std::lock_guard lock(mutex_);
  if (is_stopped_) return nullptr;
  std::shared_ptr<Node>& node = nodes_[caller.fingerprint];
  if (node != nullptr) return node;
  node = std::make_shared<Node>(context_, caller.fingerprint);
  node->Join({address, authenticator_.Watch(caller.identity, node), caller.identity.credential()});
  return node;
}

void NodeTable::Remove(const std::string& fingerprint, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (const auto entry = nodes_.extract(fingerprint)) entry.mapped()->Leave(reason);
}

void NodeTable::Stop() {
  const std::lock_guard lock(mutex_);
  is_stopped_ = true;
  for (const auto& [fingerprint, node] : nodes_) node->Suspend();
}

void NodeTable::RemoveSilentNodes() {
  const std::lock_guard lock(mutex_);
  std::erase_if(nodes_, [](const auto& entry) { return entry.second->ExpireIfSilent(); });
}

}  // namespace fedagg::supernode
