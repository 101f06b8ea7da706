#include "cli/security.h"

#include "core/base/log.h"

namespace fedagg::cli {

Result<std::unique_ptr<Gate>> Secure(SecurityOptions options, ListenOptions& listen) {
  if (const auto& folder = options.certs) {
    options.certificate = options.certificate.value_or(CertificateIn(*folder, kServerStem));
    options.key = options.key.value_or(KeyIn(*folder, kServerStem));
    options.client_authority =
        options.client_authority.value_or(CertificateIn(*folder, kAuthorityStem));
    options.roster = options.roster.value_or(*folder / kRosterFile);
  }
  if (options.certificate.has_value() != options.key.has_value()) {
    return Fail("--tls-cert and --tls-key are needed together");
  }
  if (options.client_authority && !options.key)
    return Fail("--client-ca needs --tls-cert and --tls-key");
  if (options.key) {
    listen.tls = {*options.certificate, *options.key, options.client_authority};
    listen.tls->at_start = FEDAGG_TRY(listen.tls->Read());
  }
  auto gate = FEDAGG_TRY(Gate::Make(options.roster, options.client_authority.has_value()));
  if ((listen.tls && !gate->is_open()) || !ReachesNetwork(listen.address)) return gate;

  const std::string_view lack = listen.tls        ? "authentication"
                                : gate->is_open() ? "TLS or authentication"
                                                  : "TLS";
  if (!options.insecure) {
    return Fail(
        "other machines can reach {}, and there is no {}: give --certs a folder that "
        "'fedagg certs' made, or --insecure on a network that you trust",
        listen.address.ToString(), lack);
  }
  LogWarning("there is no {}: whoever reaches the port can {}", lack,
             gate->is_open() ? "join" : "perhaps read the models and the tokens");
  return gate;
}

}  // namespace fedagg::cli
