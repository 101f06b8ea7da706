#include "server/transport/mqtt/mqtt_config.h"

#include "core/io/text_file.h"
#include "core/system/environment.h"
#include "core/text/parse.h"

namespace fedagg::mqtt {

Result<MqttConfig> MqttConfig::Resolve(const BrokerOptions& options, bool insecure) {
  const auto& [broker, password_file, broker_ca, certificate, key, trusts_acl, store, store_ca,
               run_id] = options;
  if (broker.empty() || store.empty() || run_id.empty())
    return Fail("--mqtt, --s3 and --run-id are needed together");
  Topics topics = FEDAGG_TRY(Topics::Of(run_id));
  Account account = FEDAGG_TRY(Account::FromUrl(broker, kServerUser).In("--mqtt"));
  account.password = password_file.empty() ? Environment(kPasswordVariable)
                                           : FEDAGG_TRY(ReadSecret(password_file.string()));
  account.ca = broker_ca;
  account.certificate = certificate;
  account.key = key;
  FEDAGG_TRY(account.CheckFiles());
  s3::Access access =
      FEDAGG_TRY(s3::Access::Discover({.ca = store_ca, .insecure = insecure}).In("--s3"));
  s3::Bucket bucket = FEDAGG_TRY(s3::Bucket::FromUrl(store, std::move(access)).In("--s3"));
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
  // A broker on this machine that needs no credential has no users to separate, so it needs no ACL.
  const bool is_local =
      account.address.IsThisMachine() && account.password.empty() && account.certificate.empty();
  return MqttConfig{std::move(account), std::move(bucket), std::move(topics),
                    /*checks_acl=*/!trusts_acl && !insecure && !is_local};
}

}  // namespace fedagg::mqtt
