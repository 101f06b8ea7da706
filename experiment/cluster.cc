#include "experiment/cluster.h"
#include "core/system/environment.h"

#include <unistd.h>

#include <sstream>

#include <fmt/ranges.h>

namespace fedagg::experiment {
namespace {

bool CanRun(const std::string& program) {
  if (program.find('/') != std::string::npos) return access(program.c_str(), X_OK) == 0;
  std::istringstream folders(Environment("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access((std::filesystem::path(folder) / program).c_str(), X_OK) == 0) return true;
  }
  return false;
}

}  // namespace

Result<std::string> FindKubectl(const Spec& spec) {
  const Argv choices = spec.kubectl.empty() ? Argv{"kubectl", "oc"} : Argv{spec.kubectl};
  if (const auto found = std::ranges::find_if(choices, CanRun); found != choices.end())
    return *found;
  return Fail("there is no {} on the PATH", fmt::join(choices, " or "));
}

Result<Cluster> Cluster::Open(const Spec& spec, const KubeContext& kube_context,
                              const std::stop_token& stop) {
  const std::string program = FEDAGG_TRY(FindKubectl(spec));
  Argv prefix = {program, "--context=" + kube_context.context};
  if (!spec.kubeconfig.empty()) prefix.push_back("--kubeconfig=" + spec.kubeconfig.string());
  if (!kube_context.name_space.empty()) prefix.push_back("--namespace=" + kube_context.name_space);
  Cluster cluster(kube_context.context, std::move(prefix));
  const ProcessChain list_apis{.programs = {cluster.Kubectl({"api-versions"})}, .stop = stop};
  const std::string groups = FEDAGG_TRY(list_apis.Run().In(kube_context.context));
  cluster.has_routes_ = groups.find("\nroute.openshift.io/") != std::string::npos;
  if (groups.find("\nsecurity.openshift.io/") != std::string::npos)
    cluster.user_ = UserChosenBy::kCluster;
  return cluster;
}

Argv Cluster::Kubectl(const Argv& arguments) const {
  Argv argv = prefix_;
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  return argv;
}

Argv Cluster::Exec(const std::string& pod, const std::string& container,
                   const Argv& command) const {
  Argv argv = Kubectl({"exec", "--stdin", pod, "--container=" + container, "--"});
  argv.insert(argv.end(), command.begin(), command.end());
  return argv;
}

// This uses `create`, because `apply` would take over an existing object of the same name. `apply`
// would also copy secrets into an annotation.
Status Cluster::Create(const std::vector<json::Json>& objects) {
  for (const json::Json& object : objects) {
    const std::string kind = object.at("kind");
    kinds_.insert(kind == "Route" ? "Route.route.openshift.io" : kind);
  }
  const json::Json list = {{"apiVersion", "v1"}, {"kind", "List"}, {"items", objects}};
  const ProcessChain create{.programs = {Kubectl({"create", "--validate=false", "--filename=-"})},
                            .input = json::Dump(list, -1)};
  FEDAGG_TRY(create.Run().In(name_));
  return {};
}

Status Cluster::Remove(const std::string& selector, const std::string& pod_selector) const {
  std::set<std::string> kinds = kinds_;
  const Status pods = kinds.erase("Pod") > 0 ? Delete("Pod", pod_selector) : Status();
  const Status others =
      kinds.empty() ? Status() : Delete(fmt::to_string(fmt::join(kinds, ",")), selector);
  if (pods.ok() || others.ok()) return pods.ok() ? others : pods;
  return Fail("{}; {}", pods.error().message, others.error().message);
}

Status Cluster::Delete(const std::string& kinds, const std::string& selector) const {
  const ProcessChain remove{.programs = {Kubectl({"delete", kinds, "--selector=" + selector})}};
  const Status removed = remove.RunWithRetries();
  if (removed.ok()) return {};
  return Fail("objects may be left in {}: {}; to remove them: {}", name_, removed.error().message,
              remove.ForShell());
}

}  // namespace fedagg::experiment
