#include "experiment/server_endpoint.h"

#include "core/text/units.h"

namespace fedagg::experiment {
namespace {

using json::Parsed;
using Host = Result<std::string>;  // Empty if there is no host yet.

constexpr uint16_t kRouterPort = 443;

Host HostOfANode(const Parsed& nodes) {
  const auto is_ready = [](const Parsed& condition) {
    return condition.at("type") == "Ready" && condition.at("status") == "True";
  };
  for (const char* type : {"ExternalIP", "InternalIP"}) {
    for (const Parsed& node : nodes.at("items")) {
      const Parsed& conditions = node.at("status").at("conditions");
      if (std::none_of(conditions.begin(), conditions.end(), is_ready)) continue;
      for (const Parsed& address : node.at("status").at("addresses")) {
        if (address.at("type") == type) return address.at("address").get<std::string>();
      }
    }
  }
  return "";
}

Host HostOfBalancer(const Parsed& service) {
  const Parsed ingress =
      service.value(Parsed::json_pointer("/status/loadBalancer/ingress"), Parsed::array());
  return ingress.empty() ? "" : ingress[0].value("hostname", ingress[0].value("ip", ""));
}

// A Route has a host only after a router has admitted the Route.
Host HostOfRoute(const Parsed& route) {
  Host host = "";
  for (const Parsed& router :
       route.value(Parsed::json_pointer("/status/ingress"), Parsed::array())) {
    for (const Parsed& condition : router.value("conditions", Parsed::array())) {
      if (condition.at("type") != "Admitted") continue;
      if (condition.at("status") == "True") return router.at("host").get<std::string>();
      host = Fail("the Route was refused: {}", condition.value("reason", "no reason is given"));
    }
  }
  return host;
}

Host AwaitHost(const TrialManifests& trial, const Cluster& server_cluster, const Argv& what,
               Host (*find)(const Parsed&), const std::stop_token& stop) {
  const TimePoint deadline = Clock::now() + trial.spec.start_timeout;
  while (Clock::now() < deadline) {
    std::string host = FEDAGG_TRY(server_cluster.Get(what, stop, find));
    if (!host.empty()) return host;
    FEDAGG_TRY(Sleep(std::chrono::seconds(1), stop));
  }
  return Fail("its {} had none within {}", what.front(), FormatDuration(trial.spec.start_timeout));
}

}  // namespace

Exposure ChooseExposure(const Spec& spec, bool has_routes) {
  if (spec.exposure) return *spec.exposure;
  const auto is_server_cluster = [&](const KubeContext& kube_context) {
    return kube_context.context == spec.contexts.front().context;
  };
  if (std::ranges::all_of(spec.contexts, is_server_cluster)) return Exposure::kNone;
  return has_routes ? Exposure::kRoute : Exposure::kNodePort;
}

Result<ServerEndpoint> ServerEndpoint::Open(const TrialManifests& trial, Cluster& server_cluster,
                                            const std::stop_token& stop) {
  const Exposure exposure = ChooseExposure(trial.spec, server_cluster.has_routes());
  const std::string name = trial.NameOf(kAggregator);
  if (exposure == Exposure::kRoute && !server_cluster.has_routes()) {
    return Fail("{} has no Routes: set expose to NodePort or LoadBalancer", server_cluster.name());
  }
  FEDAGG_TRY(server_cluster.Create({trial.Service(exposure)}));
  const auto addresses = [](const Parsed& service) -> Result<ServerEndpoint> {
    const Parsed& spec = service.at("spec");
    const std::string host = spec.at("clusterIP");
    return ServerEndpoint{{host, kPort}, {host, spec.at("ports").at(0).value("nodePort", kPort)}};
  };
  ServerEndpoint endpoint = FEDAGG_TRY(server_cluster.Get({"service", name}, stop, addresses));
  const std::string& given = trial.spec.host;
  Host host = endpoint.inside.host;
  switch (exposure) {
    case Exposure::kNone:
      break;
    case Exposure::kNodePort:
      host =
          !given.empty() ? given : AwaitHost(trial, server_cluster, {"nodes"}, HostOfANode, stop);
      break;
    case Exposure::kLoadBalancer:
      host = !given.empty()
                 ? given
                 : AwaitHost(trial, server_cluster, {"service", name}, HostOfBalancer, stop);
      endpoint.outside.port = kPort;
      break;
    case Exposure::kRoute:
      FEDAGG_TRY(server_cluster.Create({trial.Route()}));
      host =
          AwaitHost(trial, server_cluster, {"route.route.openshift.io", name}, HostOfRoute, stop);
      endpoint.outside.port = kRouterPort;
      break;
  }
  endpoint.outside.host =
      FEDAGG_TRY(std::move(host).In("no address for other clusters, which 'host' can give"));
  return endpoint;
}

}  // namespace fedagg::experiment
