#include "client/sdk/mqtt_route.h"

#include "proto/client_name.h"

namespace fedagg::sdk {
namespace {

Result<mqtt::Account> AccountOf(const ClientOptions& options) {
  auto account = FEDAGG_TRY(mqtt::Account::FromUrl(options.server, mqtt::LevelOf(options.name))
                                .In("the server's address"));
  if (options.name.empty() || options.run_id.empty()) {
    return Fail("through a broker, a client needs a name and the server's run id");
  }
  FEDAGG_TRY(CheckClientName(options.name));
  account.password = options.mqtt_password;
  account.ca = options.ca;
  account.certificate = options.certificate;
  account.key = options.key;
  FEDAGG_TRY(account.CheckFiles());
  if (options.tls && !account.tls) return Fail("for TLS, the address starts mqtts://");
  if (account.is_private() || options.insecure) return account;
  return Fail(
      "without TLS anybody on the way to {} could read the password and the links to the models: "
      "use mqtts://, or the 'insecure' option",
      account.address.ToString());
}

Error OutsideStoreError(const s3::Bucket& bucket) {
  return {"the server names an object outside this client's store, " + bucket.url(),
          ErrorCode::kTurnedAway};
}

// Makes the request with the client's own keys and the client's own address of the store.
Result<s3::Request> SignWithOwnKeys(const s3::Bucket& bucket, const std::string& method,
                                    const v1::Link& link, const std::stop_token& stop) {
  if (!bucket.can_sign() || !link.key().starts_with(bucket.prefix()) ||
      link.key().find("../") != std::string::npos) {
    return OutsideStoreError(bucket);
  }
  FEDAGG_TRY(bucket.RefreshKeys(stop));
  s3::Action action{method, link.key()};
  for (const char* name : {"partNumber", "uploadId"}) {
    if (link.query().contains(name)) action.query[name] = link.query().at(name);
  }
  return bucket.RequestFor(action);
}

Result<s3::Request> ChooseRequest(const StoreAccess& store, const std::string& method,
                                  const v1::Link& link, const std::stop_token& stop) {
  const std::optional<s3::Bucket>& bucket = store.bucket;
  if (bucket && bucket->can_sign()) return SignWithOwnKeys(*bucket, method, link, stop);
  if (!bucket || bucket->ContainsUrl(link.url())) return s3::Request{method, link.url(), store.ca};
  if (store.bucket_with_site_keys.ok()) {
    return SignWithOwnKeys(*store.bucket_with_site_keys, method, link, stop);
  }
  Error error = OutsideStoreError(*bucket);
  error.message += ", and " + store.bucket_with_site_keys.error().message;
  return error;
}

Result<s3::Bucket> BucketOf(const ClientOptions& options, s3::Access::Sources sources) {
  s3::Access access = FEDAGG_TRY(s3::Access::Discover(
      {.ca = options.s3_ca, .insecure = options.insecure, .sources = sources}));
  return s3::Bucket::FromUrl(options.s3, std::move(access)).In("the store's address");
}

// A site's default AWS profile is rarely meant for the run's store, so a client does not read it.
Result<StoreAccess> StoreOf(const ClientOptions& options) {
  StoreAccess store{.insecure = options.insecure};
  store.ca = FEDAGG_TRY(s3::ChooseAuthority(options.s3_ca));
  if (options.s3.empty()) return store;
  store.bucket = FEDAGG_TRY(BucketOf(options, s3::Access::Sources::kVariables));
  store.bucket_with_site_keys = BucketOf(options, s3::Access::Sources::kNamedIdentity);
  return store;
}

}  // namespace

Result<s3::Request> StoreAccess::RequestFor(const std::string& method, const v1::Link& link,
                                            const std::stop_token& stop) const {
  s3::Request request = FEDAGG_TRY(ChooseRequest(*this, method, link, stop));
  if (insecure || s3::IsPrivate(request.url)) return request;
  return Error{
      "without TLS anybody on the way to the store could read the models: it takes https://, or "
      "the 'insecure' option",
      ErrorCode::kTurnedAway};
}

Result<MqttRoute> MqttRoute::From(const ClientOptions& options) {
  mqtt::Account account = FEDAGG_TRY(AccountOf(options));
  mqtt::Topics topics = FEDAGG_TRY(mqtt::Topics::Of(options.run_id));
  StoreAccess store = FEDAGG_TRY(StoreOf(options));
  return MqttRoute{std::move(account),
                   std::move(topics),
                   std::move(store),
                   options.name,
                   std::string(Trim(options.token)),
                   options.on_model != nullptr,
                   options.share_errors};
}

}  // namespace fedagg::sdk
