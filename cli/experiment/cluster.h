#pragma once

#include <set>
#include <string>

#include "cli/experiment/manifests.h"
#include "cli/experiment/pipeline.h"

namespace fedagg::cli::experiment {

// A namespace in one cluster, through kubectl. Every call names the context, so the kubeconfig's
// current one plays no part.
class Cluster {
 public:
  // Signs in, and finds out whether it is OpenShift.
  static Result<Cluster> Open(const Spec& spec, const Place& place, const std::stop_token& stop);

  const std::string& name() const { return name_; }
  bool has_routes() const { return has_routes_; }
  UserChosenBy user() const { return user_; }

  Words Kubectl(const Words& arguments) const;
  Words Exec(const std::string& pod, const std::string& container, const Words& command) const;

  // `decode` takes the JSON of `kubectl get`, and returns a Result.
  template <typename Decoder>
  auto Get(Words what, const std::stop_token& stop, Decoder decode) const
      -> std::invoke_result_t<Decoder, const json::Parsed&> {
    what.insert(what.begin(), {"get", "--output=json"});
    const Pipeline get{.programs = {Kubectl(what)}, .stop = stop};
    return json::Read(FEDAGG_TRY(get.Run().In(name_)), decode);
  }

  // This cannot be interrupted, or an object might appear after Remove.
  Status Create(const std::vector<json::Json>& objects);

  // Deletes what Create may have made, and waits until it is gone: the pods that match
  // `pod_selector`, and the other objects that match `selector`.
  Status Remove(const std::string& selector, const std::string& pod_selector) const;

 private:
  Cluster(std::string name, Words prefix) : name_(std::move(name)), prefix_(std::move(prefix)) {}

  Status Delete(const std::string& kinds, const std::string& selector) const;

  std::string name_;
  Words prefix_;
  bool has_routes_ = false;
  UserChosenBy user_ = UserChosenBy::kUs;
  std::set<std::string> kinds_;
};

// The program to drive.
Result<std::string> FindKubectl(const Spec& spec);

}  // namespace fedagg::cli::experiment
