#pragma once

#include <set>
#include <string>

#include "experiment/manifests.h"
#include "experiment/process_chain.h"

namespace fedagg::experiment {

// One namespace of one cluster, reached through kubectl. Every call names the context, so the
// kubeconfig's current context does not matter.
class Cluster {
 public:
  // Contacts the cluster, and finds out whether it is OpenShift.
  static Result<Cluster> Open(const Spec& spec, const KubeContext& kube_context,
                              const std::stop_token& stop);

  const std::string& name() const { return name_; }
  bool has_routes() const { return has_routes_; }
  UserChosenBy user() const { return user_; }

  // These build command lines for this cluster. They do not run them.
  Argv Kubectl(const Argv& arguments) const;
  Argv Exec(const std::string& pod, const std::string& container, const Argv& command) const;

  // Runs `kubectl get`, and passes its JSON to `decode`, which must return a Result.
  template <typename Decoder>
  auto Get(Argv what, const std::stop_token& stop, Decoder decode) const
      -> std::invoke_result_t<Decoder, const json::Parsed&> {
    what.insert(what.begin(), {"get", "--output=json"});
    const ProcessChain get{.programs = {Kubectl(what)}, .stop = stop};
    return json::Read(FEDAGG_TRY(get.Run().In(name_)), decode);
  }

  // Creates the objects. This call cannot be interrupted, because an object might otherwise appear
  // after Remove.
  Status Create(const std::vector<json::Json>& objects);

  // Deletes the objects that Create may have made, and waits until they are gone. It deletes the
  // pods that match `pod_selector`, and the other objects that match `selector`.
  Status Remove(const std::string& selector, const std::string& pod_selector) const;

 private:
  Cluster(std::string name, Argv prefix) : name_(std::move(name)), prefix_(std::move(prefix)) {}

  Status Delete(const std::string& kinds, const std::string& selector) const;

  std::string name_;
  Argv prefix_;
  bool has_routes_ = false;
  UserChosenBy user_ = UserChosenBy::kFedagg;
  std::set<std::string> kinds_;
};

// Returns the program that the spec names, or else kubectl or oc. Fails if it cannot be run.
Result<std::string> FindKubectl(const Spec& spec);

}  // namespace fedagg::experiment
