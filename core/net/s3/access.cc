#include "core/net/s3/access.h"

#include "core/net/s3/providers.h"
#include "core/net/s3/request.h"
#include "core/net/tls/pem.h"
#include "core/net/url.h"
#include "core/system/environment.h"
#include "core/text/text.h"

namespace fedagg::s3 {
namespace {

std::string Variable(const char* name) { return std::string(Trim(Environment(name))); }

std::string FirstNonEmpty(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return "";
}

Keys KeysInEnvironment() {
  return {Variable("AWS_ACCESS_KEY_ID"), Variable("AWS_SECRET_ACCESS_KEY"),
          Variable("AWS_SESSION_TOKEN")};
}

Result<Profile> ChooseProfile(Access::Sources sources) {
  if (sources == Access::Sources::kVariables) return Profile();
  const bool use_default = sources == Access::Sources::kDefaultProfile;
  const std::string name = Variable("AWS_PROFILE");
  const bool has_keys =
      KeysInEnvironment().is_complete() || !Variable("AWS_WEB_IDENTITY_TOKEN_FILE").empty();
  if (name.empty()) return use_default && !has_keys ? Profile::Read("default") : Profile();
  Profile profile = FEDAGG_TRY(Profile::Read(name));
  if (!profile.empty() || has_keys) return profile;
  return Fail("$AWS_PROFILE is '{}', which neither the config nor the credentials file has", name);
}

std::string EndpointOf(const char* variable, const Profile& profile) {
  return FirstNonEmpty(
      {Variable(variable), Variable("AWS_ENDPOINT_URL"), profile.Get("endpoint_url")});
}

std::string CaBundleOf(const Profile& profile) {
  return FirstNonEmpty({Variable("AWS_CA_BUNDLE"), profile.Get("ca_bundle")});
}

std::string TokenFileOf(const Profile& profile) {
  return FirstNonEmpty(
      {Variable("AWS_WEB_IDENTITY_TOKEN_FILE"), profile.Get("web_identity_token_file")});
}

Result<WebIdentity> WebIdentityOf(const Profile& profile, const Access& access, bool insecure) {
  const std::string endpoint = EndpointOf("AWS_ENDPOINT_URL_STS", profile);
  WebIdentity identity{
      .token_file = TokenFileOf(profile),
      .role = FirstNonEmpty({Variable("AWS_ROLE_ARN"), profile.Get("role_arn")}),
      .session_name = FirstNonEmpty(
          {Variable("AWS_ROLE_SESSION_NAME"), profile.Get("role_session_name"), "fedagg"}),
      .endpoint = FirstNonEmpty({endpoint, "https://" + AmazonHost("sts", access.region)}),
      // A token service that is not Amazon's is usually the store itself, so it has the store's CA.
      .ca = FirstNonEmpty({CaBundleOf(profile), endpoint.empty() ? "" : access.ca.string()})};
  if (identity.role.empty()) return Fail("a web identity needs $AWS_ROLE_ARN");
  FEDAGG_TRY(Url::Parse(identity.endpoint).In("the token service's address"));
  if (insecure || IsPrivate(identity.endpoint)) return identity;
  return Fail(
      "without TLS anybody on the way to the token service could read the web identity: its "
      "address takes https://, or the 'insecure' option");
}

// Tries the sources of keys in the same order as Amazon's tools. Returns null if no source has
// keys.
Result<std::unique_ptr<KeyProvider>> ChooseProvider(const Profile& profile, const Access& access,
                                                    const Access::Options& options) {
  if (Keys keys = KeysInEnvironment(); keys.is_complete()) {
    return FixedKeys("the environment", std::move(keys));
  }
  if (options.sources == Access::Sources::kVariables) return std::unique_ptr<KeyProvider>();
  if (!TokenFileOf(profile).empty()) {
    return WebIdentityKeys(FEDAGG_TRY(WebIdentityOf(profile, access, options.insecure)));
  }
  for (const char* key : {"role_arn", "sso_session", "sso_start_url"}) {
    if (profile.Get(key).empty()) continue;
    return Fail(
        "the profile '{0}' has {1}, which fedagg does not read: use another profile, with "
        "'credential_process = aws configure export-credentials --profile {0}'",
        profile.name(), key);
  }
  if (!profile.Get("aws_access_key_id").empty()) return ProfileKeys(profile.name());
  if (!profile.Get("credential_process").empty()) return ProcessKeys(profile);
  return std::unique_ptr<KeyProvider>();
}

}  // namespace

Result<Access> Access::Discover(const Options& options) {
  const Profile profile = FEDAGG_TRY(ChooseProfile(options.sources));
  // If fedagg ignored this setting, it would send the requests, and any web identity, to Amazon.
  if (!profile.Get("services").empty() && Variable("AWS_ENDPOINT_URL").empty()) {
    return Fail(
        "the profile '{}' has services, which fedagg does not read: set $AWS_ENDPOINT_URL, or use "
        "a profile with an endpoint_url of its own",
        profile.name());
  }
  Access access;
  access.region = FirstNonEmpty({Variable("AWS_REGION"), Variable("AWS_DEFAULT_REGION"),
                                 profile.Get("region"), access.region});
  access.endpoint = EndpointOf("AWS_ENDPOINT_URL_S3", profile);
  access.ca =
      FEDAGG_TRY(ChooseAuthority(FirstNonEmpty({options.ca.string(), CaBundleOf(profile)})));
  if (auto provider = FEDAGG_TRY(ChooseProvider(profile, access, options))) {
    access.credentials = std::make_shared<Credentials>(std::move(provider));
  }
  return access;
}

Result<std::filesystem::path> ChooseAuthority(const std::filesystem::path& chosen) {
  std::filesystem::path path = FirstNonEmpty({chosen.string(), Variable("AWS_CA_BUNDLE")});
  if (!path.empty()) FEDAGG_TRY(tls::ReadAuthority(path));
  return path;
}

std::string AmazonHost(std::string_view service, std::string_view region) {
  return fmt::format("{}.{}.amazonaws.com{}", service, region,
                     region.starts_with("cn-") ? ".cn" : "");
}

}  // namespace fedagg::s3
