#include "core/net/s3/providers.h"

#include <functional>

#include "core/io/file.h"
#include "core/net/s3/request.h"
#include "core/net/url.h"
#include "core/system/subprocess.h"
#include "core/text/text.h"

namespace fedagg::s3 {
namespace {

constexpr size_t kMaxSecretBytes = size_t{1} << 20;

class FunctionProvider final : public KeyProvider {
 public:
  using Function = std::function<Result<Keys>(const std::stop_token&)>;

  FunctionProvider(std::string name, Function fetch)
      : name_(std::move(name)), fetch_(std::move(fetch)) {}

  std::string name() const override { return name_; }
  Result<Keys> Fetch(const std::stop_token& stop) override { return fetch_(stop); }

 private:
  const std::string name_;
  const Function fetch_;
};

Result<Keys> ReadProfileKeys(const std::string& name) {
  const Profile profile = FEDAGG_TRY(Profile::Read(name));
  Keys keys{profile.Get("aws_access_key_id"), profile.Get("aws_secret_access_key"),
            profile.Get("aws_session_token")};
  if (!keys.is_complete()) return Fail("it lacks aws_access_key_id or aws_secret_access_key");
  return keys;
}

Result<Keys> RunProcess(const std::string& command, const std::stop_token& stop) {
  std::string json;
  const Subprocess shell{.launch = {.arguments = {"/bin/sh", "-c", command}},
                         .on_output = CaptureAll(json, kMaxSecretBytes)};
  const std::vector<SubprocessExit> exits = FEDAGG_TRY(RunSubprocesses({shell}, stop));
  FEDAGG_TRY(exits.front().status);
  Keys keys = FEDAGG_TRY(ParseProcessKeys(json));
  // Keys without an expiry are meant to last, so the command runs again only if the store refuses
  // them.
  if (!keys.expiry) keys.expiry = WallClock::time_point::max();
  return keys;
}

Result<Keys> AssumeRole(const WebIdentity& identity, const std::stop_token& stop) {
  const std::string token = FEDAGG_TRY(File::ReadAll(identity.token_file, kMaxSecretBytes));
  const std::string form = fmt::format(
      "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn={}&RoleSessionName={}"
      "&WebIdentityToken={}",
      PercentEncoded(identity.role), PercentEncoded(identity.session_name),
      PercentEncoded(Trim(token)));
  const Request request{.method = "POST",
                        .url = identity.endpoint,
                        .ca = identity.ca,
                        .body = {AsBytes(form)},
                        .content_type = "application/x-www-form-urlencoded",
                        .service = "token service"};
  return ParseRoleKeys(FEDAGG_TRY(request.Send(stop)).body);
}

}  // namespace

std::unique_ptr<KeyProvider> FixedKeys(std::string name, Keys keys) {
  return std::make_unique<FunctionProvider>(
      std::move(name), [keys = std::move(keys)](const std::stop_token&) { return keys; });
}

std::unique_ptr<KeyProvider> ProfileKeys(std::string profile) {
  std::string name = fmt::format("the profile '{}'", profile);
  return std::make_unique<FunctionProvider>(
      std::move(name),
      [profile = std::move(profile)](const std::stop_token&) { return ReadProfileKeys(profile); });
}

std::unique_ptr<KeyProvider> ProcessKeys(const Profile& profile) {
  return std::make_unique<FunctionProvider>(
      fmt::format("the credential_process of the profile '{}'", profile.name()),
      [command = profile.Get("credential_process")](const std::stop_token& stop) {
        return RunProcess(command, stop);
      });
}

std::unique_ptr<KeyProvider> WebIdentityKeys(WebIdentity identity) {
  std::string name = fmt::format("the web identity in {}", identity.token_file.string());
  return std::make_unique<FunctionProvider>(
      std::move(name), [identity = std::move(identity)](const std::stop_token& stop) {
        return AssumeRole(identity, stop);
      });
}

}  // namespace fedagg::s3
