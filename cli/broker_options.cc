#include "cli/broker_options.h"

namespace fedagg::cli {

std::vector<Flag> BrokerOptions::Flags() {
  return {
      {"mqtt", "URL", "Also take clients through this broker: mqtt://HOST:PORT, or mqtts://",
       Into(broker, NonEmpty)},
      {"s3", "URL", "And their models through this bucket, with keys as for Amazon's tools",
       Into(store, NonEmpty)},
      {"run-id", "NAME", "What this run is called at those two", Into(run_id, NonEmpty)},
      {"mqtt-password-file", "FILE", "Holds the password at the broker [$FEDAGG_MQTT_PASSWORD]",
       Into(password_file, NonEmpty)},
      {"mqtt-ca", "FILE", "The CA to trust for the broker [the system's]",
       Into(broker_ca, NonEmpty)},
      {"mqtt-cert", "FILE", "A certificate to show the broker", Into(certificate, NonEmpty)},
      {"mqtt-key", "FILE", "Its key", Into(key, NonEmpty)},
      {"mqtt-trust-acl", "", "Do not test the broker's ACL at the start",
       Into(trusts_acl, TrueOrFalse)},
      {"s3-ca", "FILE", "The CA to trust for the store [$AWS_CA_BUNDLE, or the system's]",
       Into(store_ca, NonEmpty)},
  };
}

Result<std::optional<mqtt::Services>> BrokerOptions::Resolve(bool insecure) const {
  if (*this == BrokerOptions()) return std::nullopt;
  if (broker.empty() || store.empty() || run_id.empty())
    return Fail("--mqtt, --s3 and --run-id are needed together");
  mqtt::Topics topics = FEDAGG_TRY(mqtt::Topics::Of(run_id));
  mqtt::Account account = FEDAGG_TRY(mqtt::Account::At(broker, mqtt::kServerUser).In("--mqtt"));
  account.password = password_file.empty() ? Environment(kPasswordVariable)
                                           : FEDAGG_TRY(ReadSecret(password_file.string()));
  account.ca = broker_ca;
  account.certificate = certificate;
  account.key = key;
  FEDAGG_TRY(account.CheckFiles());
  s3::Access access =
      FEDAGG_TRY(s3::Access::Discover({.ca = store_ca, .insecure = insecure}).In("--s3"));
  s3::Bucket bucket = FEDAGG_TRY(s3::Bucket::At(store, std::move(access)).In("--s3"));
  if (!insecure && (!account.is_private() || !bucket.is_private())) {
    return Fail(
        "{} is on another machine, and there is no TLS: use {}, or --insecure on a network that "
        "you trust",
        account.is_private() ? "--s3" : "--mqtt", account.is_private() ? "https://" : "mqtts://");
  }
  if (!bucket.can_sign()) {
    return Fail(
        "--s3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to be set, or a profile with keys, "
        "or AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN");
  }
  // A broker on this machine that asks for no credential has no users to keep apart.
  const bool is_local =
      account.address.IsThisMachine() && account.password.empty() && account.certificate.empty();
  return mqtt::Services{std::move(account), std::move(bucket), std::move(topics),
                        /*checks_acl=*/!trusts_acl && !insecure && !is_local};
}

}  // namespace fedagg::cli
