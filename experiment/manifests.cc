#include "experiment/manifests.h"

#include <algorithm>

namespace fedagg::experiment {
namespace {

using json::Json;

constexpr const char* kTrialLabel = "fedagg-trial";
constexpr const char* kRoleLabel = "fedagg-role";
constexpr const char* kSecretsFolder = "/etc/fedagg";
constexpr const char* kDataFolder = "/data";
constexpr const char* kGpu = "nvidia.com/gpu";
constexpr int kUser = 65532;

Json Object(const TrialManifests& trial, std::string_view kind, std::string_view role) {
  const Json labels = {
      {"app.kubernetes.io/managed-by", "fedagg"}, {kTrialLabel, trial.id}, {kRoleLabel, role}};
  return {{"apiVersion", kind == "Route" ? "route.openshift.io/v1" : "v1"},
          {"kind", kind},
          {"metadata",
           {{"name", trial.NameOf(role)},
            {"labels", labels},
            {"annotations", {{"fedagg-experiment", trial.spec.name}}}}}};
}

Json Secret(const TrialManifests& trial, std::string_view role, Json contents) {
  Json secret = Object(trial, "Secret", role);
  secret["stringData"] = std::move(contents);
  return secret;
}

std::string SecretFile(std::string_view name) { return fmt::format("{}/{}", kSecretsFolder, name); }

Json Mount(std::string_view volume, std::string_view path) {
  return {{"name", volume}, {"mountPath", path}};
}

Json EmptyDirVolume(std::string_view volume) {
  return {{"name", volume}, {"emptyDir", Json::object()}};
}

Json EnvVar(std::string_view name, std::string_view value) {
  return {{"name", name}, {"value", value}};
}

Json Container(const Spec& spec, std::string_view name, const Resources& resources) {
  Json amounts = {{"cpu", resources.cpu}, {"memory", resources.memory}};
  if (resources.gpus > 0) amounts[kGpu] = resources.gpus;
  Json container = {{"name", name},
                    {"image", spec.image},
                    {"resources", {{"requests", amounts}, {"limits", amounts}}},
                    {"securityContext",
                     {{"allowPrivilegeEscalation", false},
                      {"readOnlyRootFilesystem", true},
                      {"capabilities", {{"drop", Json::array({"ALL"})}}}}},
                    {"terminationMessagePolicy", "FallbackToLogsOnError"},
                    {"volumeMounts", Json::array({Mount("tmp", "/tmp")})}};
  if (!resources.disk.empty())
    container["resources"]["requests"]["ephemeral-storage"] = resources.disk;
  // NVIDIA's base images set this to `all`, which gives a container every GPU of its node.
  if (resources.gpus == 0) container["env"].push_back(EnvVar("NVIDIA_VISIBLE_DEVICES", "void"));
  if (!spec.pull_policy.empty()) container["imagePullPolicy"] = spec.pull_policy;
  return container;
}

// A helper container only waits, while we run commands in it. Its shell is process 1, which ignores
// SIGTERM unless it sets a trap.
Json HelperContainer(const Spec& spec, std::string_view name, const std::string& wait, Json mount) {
  Json helper = Container(spec, name, {.cpu = "1", .memory = "256Mi"});
  helper["resources"]["requests"] = {{"cpu", "10m"}, {"memory", "32Mi"}};
  helper["command"] = {"sh", "-c", "trap exit TERM; " + wait};
  helper["volumeMounts"].push_back(std::move(mount));
  return helper;
}

Json PodAnnotations() {
  return {
      // Forbid eviction by autoscalers, because nothing would start the pod again.
      {"cluster-autoscaler.kubernetes.io/safe-to-evict", "false"},
      {"karpenter.sh/do-not-disrupt", "true"},
      // With this, OpenShift looks up an image name without a slash in the project's image streams.
      {"alpha.image.policy.openshift.io/resolve-names", "*"},
      // Flower's clients try to connect only once, so an injected proxy must be ready first.
      {"proxy.istio.io/config", R"({"holdApplicationUntilProxyStarts": true})"},
      {"kubectl.kubernetes.io/default-container", kMainContainer}};
}

// Adds a default disk request. Updates that do not fit in memory are written to the run folder, on
// the node's disk. A node that is short of disk first evicts the pods that use more than they
// requested.
//
// The default is enough for a model of 100 MB: one update from each party, and the checkpoints. It
// stops growing at 50 parties, so that a large trial of a small model still fits an ordinary node.
Resources AggregatorResources(const Spec& spec, size_t parties) {
  constexpr size_t kUpdateMegabytes = 100;
  constexpr size_t kCheckpointMegabytes = 2000;
  constexpr size_t kMaxUpdates = 50;
  Resources resources = spec.aggregator;
  if (resources.disk.empty()) {
    resources.disk = fmt::format(
        "{}M", std::min(parties, kMaxUpdates) * kUpdateMegabytes + kCheckpointMegabytes);
  }
  return resources;
}

Json PodManifest(const TrialManifests& trial, std::string_view role, Json main, UserChosenBy user) {
  Json security = {{"runAsNonRoot", true}, {"seccompProfile", {{"type", "RuntimeDefault"}}}};
  if (user == UserChosenBy::kFedagg) security["runAsUser"] = kUser;
  main["volumeMounts"].push_back(Mount("secrets", kSecretsFolder));
  const Json secrets = {{"name", "secrets"}, {"secret", {{"secretName", trial.NameOf(role)}}}};
  Json pod = Object(trial, "Pod", role);
  pod["metadata"]["annotations"].update(PodAnnotations());
  pod["spec"] = {{"restartPolicy", "Never"},
                 {"terminationGracePeriodSeconds", 5},
                 {"automountServiceAccountToken", false},
                 // The variables of service links would also start with FEDAGG_.
                 {"enableServiceLinks", false},
                 {"securityContext", security},
                 {"containers", Json::array({main})},
                 {"volumes", Json::array({EmptyDirVolume("tmp"), secrets})}};
  const Resources& resources = role == kAggregator ? trial.spec.aggregator : trial.spec.party;
  if (!resources.nodes.empty()) pod["spec"]["nodeSelector"] = resources.nodes;
  if (resources.gpus > 0)
    pod["spec"]["tolerations"].push_back({{"key", kGpu}, {"operator", "Exists"}});
  for (const std::string& name : trial.spec.pull_secrets)
    pod["spec"]["imagePullSecrets"].push_back({{"name", name}});
  return pod;
}

// Adds the stager. The files that we copy to it are at `path` when the main container starts.
void AddStager(const Spec& spec, std::string_view path, Json& pod) {
  const std::string wait = fmt::format("until [ -e {} ]; do sleep 0.2; done", kStagedMark);
  pod["spec"]["initContainers"].push_back(
      HelperContainer(spec, kStager, wait, Mount("stage", kStageFolder)));
  Json files = Mount("stage", path);
  files["subPath"] = kStagedFiles;
  pod["spec"]["containers"][0]["volumeMounts"].push_back(files);
  pod["spec"]["volumes"].push_back(EmptyDirVolume("stage"));
}

void AddClaim(const Spec& spec, std::string_view party, Json& pod) {
  Json mount = Mount("data", kDataFolder);
  mount["readOnly"] = true;
  if (!spec.shared_data) mount["subPath"] = party;
  pod["spec"]["containers"][0]["volumeMounts"].push_back(mount);
  pod["spec"]["volumes"].push_back(
      {{"name", "data"},
       {"persistentVolumeClaim", {{"claimName", spec.claim}, {"readOnly", true}}}});
}

void ChooseClient(const Spec& spec, Json& main) {
  if (!spec.has_own_client()) {
    main["command"] = {"fedagg",
                       "client",
                       "--server=$(FEDAGG_SERVER)",
                       "--ca=$(FEDAGG_CA)",
                       "--data=$(FEDAGG_DATA)",
                       "--shard=$(FEDAGG_SHARD)",
                       "--seed=$(FEDAGG_SEED)",
                       fmt::format("--connect-timeout={}s", Seconds(spec.start_timeout))};
    return;
  }
  if (!spec.party_image.empty()) main["image"] = spec.party_image;
  if (!spec.party_command.empty()) main["command"] = spec.party_command;
  main["securityContext"].erase("readOnlyRootFilesystem");
}

}  // namespace

std::string TrialManifests::Selector() const { return fmt::format("{}={}", kTrialLabel, id); }

std::string TrialManifests::PartySelector() const {
  return fmt::format("{},{}!={}", Selector(), kRoleLabel, kAggregator);
}

Json TrialManifests::Service(Exposure exposure) const {
  Json service = Object(*this, "Service", kAggregator);
  // Without appProtocol, a service mesh would go by the port's name and expect HTTP/2 without TLS.
  const Json port = {{"name", "grpc"}, {"port", kPort}, {"appProtocol", "tcp"}};
  service["spec"] = {{"type", exposure == Exposure::kNodePort       ? "NodePort"
                              : exposure == Exposure::kLoadBalancer ? "LoadBalancer"
                                                                    : "ClusterIP"},
                     {"selector", {{kTrialLabel, id}, {kRoleLabel, kAggregator}}},
                     {"ports", Json::array({port})}};
  // Parties start as soon as the server is ready. An injected container may not be ready by then.
  service["spec"]["publishNotReadyAddresses"] = true;
  return service;
}

Json TrialManifests::Route() const {
  Json route = Object(*this, "Route", kAggregator);
  route["spec"] = {{"to", {{"kind", "Service"}, {"name", NameOf(kAggregator)}}},
                   {"port", {{"targetPort", "grpc"}}},
                   {"tls", {{"termination", "passthrough"}}}};
  if (!spec.host.empty()) route["spec"]["host"] = spec.host;
  return route;
}

std::vector<Json> TrialManifests::Aggregator(const Credentials& credentials,
                                             UserChosenBy user) const {
  const Json state = Mount("state", std::filesystem::path(kRunFolder).parent_path().string());
  Json main = Container(spec, kMainContainer, AggregatorResources(spec, staging.parties));
  main["workingDir"] = kStageFolder;
  main["command"] = {"fedagg",
                     "serve",
                     fmt::format("--config={}", kRunFile),
                     fmt::format("--out={}", kRunFolder),
                     fmt::format("--listen=0.0.0.0:{}", kPort),
                     "--http=127.0.0.1:8081",
                     "--tls-cert=" + SecretFile("server.pem"),
                     "--tls-key=" + SecretFile("server.key"),
                     "--roster=" + SecretFile("roster"),
                     fmt::format("--min-clients={}", staging.parties),
                     fmt::format("--seed={}", seed),
                     "--wait-for-commands"};
  main["startupProbe"] = {{"exec", {{"command", {"fedagg", "status", "--health", kRunFolder}}}},
                          {"periodSeconds", 1},
                          {"timeoutSeconds", 10},
                          {"failureThreshold", 1 + spec.start_timeout / std::chrono::seconds(1)}};
  main["volumeMounts"].push_back(state);

  Json pod = PodManifest(*this, kAggregator, main, user);
  AddStager(spec, kStageFolder, pod);
  pod["spec"]["containers"].push_back(
      HelperContainer(spec, kKeeper, "sleep infinity & wait", state));
  pod["spec"]["volumes"].push_back(EmptyDirVolume("state"));
  const Json secrets = {{"server.pem", credentials.server.certificate},
                        {"server.key", credentials.server.key},
                        {"roster", credentials.roster}};
  return {Secret(*this, kAggregator, secrets), pod};
}

std::vector<Json> TrialManifests::Party(size_t index, const std::string& server,
                                        const Credentials& credentials, UserChosenBy user) const {
  const std::string name = PartyName(index);
  const Json token = {{"secretKeyRef", {{"name", NameOf(name)}, {"key", "token"}}}};
  Json main = Container(spec, kMainContainer, spec.party);
  ChooseClient(spec, main);
  const Json variables = {
      EnvVar("FEDAGG_SERVER", server),
      EnvVar("FEDAGG_NAME", name),
      EnvVar("FEDAGG_CA", SecretFile("ca.pem")),
      {{"name", "FEDAGG_TOKEN"}, {"valueFrom", token}},
      EnvVar("FEDAGG_DATA", kDataFolder),
      EnvVar("FEDAGG_SHARD",
             spec.shared_data ? fmt::format("{}/{}", index, staging.parties) : "0/1"),
      EnvVar("FEDAGG_SEED", std::to_string(seed)),
      EnvVar("HOME", "/tmp")};
  for (const Json& variable : variables) main["env"].push_back(variable);

  Json pod = PodManifest(*this, name, main, user);
  if (!spec.claim.empty()) AddClaim(spec, name, pod);
  if (!staging.party_data.empty()) AddStager(spec, kDataFolder, pod);
  const Json secrets = {{"ca.pem", credentials.authority}, {"token", credentials.tokens[index]}};
  return {Secret(*this, name, secrets), pod};
}

}  // namespace fedagg::experiment
