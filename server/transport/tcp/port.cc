#include "server/transport/tcp/port.h"

#include <algorithm>

#include "core/log/log.h"
#include "server/config/resources.h"

namespace fedagg {
namespace {

// The memory for one handshake: what a stranger may send, and as much again for the state of HTTP
// and TLS.
constexpr size_t kHandshakeBytes = 2 * kMaxStrangerBytes;
constexpr size_t kMinHandshakes = 256;

size_t MaxHandshakes(const std::optional<MemoryBudget>& budget) {
  if (!budget) return kMaxHandshakes;
  return std::clamp(budget->total / 4 / kHandshakeBytes, kMinHandshakes, kMaxHandshakes);
}

}  // namespace

Status CheckExposure(const Address& address, const SecurityOptions& security) {
  const bool has_tls = security.key.has_value();
  const bool allows_anonymous = security.allows_anonymous();
  if ((has_tls && !allows_anonymous) || !ReachesNetwork(address)) return {};
  const std::string_view missing = has_tls            ? "authentication"
                                   : allows_anonymous ? "TLS or authentication"
                                                      : "TLS";
  if (!security.insecure) {
    return Fail(
        "other machines can reach {}, and there is no {}: give --certs a folder that "
        "'fedagg certs' made, or --insecure on a network that you trust",
        address.ToString(), missing);
  }
  LogWarning("there is no {}: whoever reaches the port can {}", missing,
             allows_anonymous ? "join" : "perhaps read the models and the tokens");
  return {};
}

AcceptorLimits AcceptorLimitsFor(Protocol protocol, const TransportContext& context) {
  const ServerConfig& config = context.config;
  return {.protocol = protocol,
          .tls = config.security.key.has_value(),
          .max_connections = context.max_connections,
          .max_handshakes = MaxHandshakes(config.memory_budget),
          .stranger_timeout = config.listen.stranger_timeout};
}

}  // namespace fedagg
