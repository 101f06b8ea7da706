#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "core/net/s3/credentials.h"
#include "core/net/s3/profile.h"

// The places that keys can come from. Making a provider reads nothing and asks nobody.
namespace fedagg::s3 {

// The same keys every time.
std::unique_ptr<KeyProvider> FixedKeys(std::string name, Keys keys);

// The keys that a profile holds itself. They may be incomplete.
Keys KeysOf(const Profile& profile);

// Reads the profile's files each time, as another program may have written new keys there.
std::unique_ptr<KeyProvider> ProfileKeys(std::string profile);

// Runs the profile's credential_process with the shell.
std::unique_ptr<KeyProvider> ProcessKeys(const Profile& profile);

struct WebIdentity {
  std::filesystem::path token_file;  // It is read each time, as its token is replaced too.
  std::string role;
  std::string session_name;
  std::string endpoint;      // Of the token service.
  std::filesystem::path ca;  // Empty for the system's.
};

// Exchanges an OpenID token for a role's keys, with STS's AssumeRoleWithWebIdentity.
std::unique_ptr<KeyProvider> WebIdentityKeys(WebIdentity identity);

}  // namespace fedagg::s3
