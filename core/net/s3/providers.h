#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "core/net/s3/credentials.h"
#include "core/net/s3/profile.h"

// The sources of keys. Creating a provider reads no file and contacts no service.
namespace fedagg::s3 {

// Returns a provider that always gives the same keys.
std::unique_ptr<KeyProvider> FixedKeys(std::string name, Keys keys);

// This provider reads the profile's files at every fetch, because another program may have written
// new keys there.
std::unique_ptr<KeyProvider> ProfileKeys(std::string profile);

// This provider runs the profile's credential_process with the shell.
std::unique_ptr<KeyProvider> ProcessKeys(const Profile& profile);

struct WebIdentity {
  std::filesystem::path token_file;  // Read at every fetch, because the token is renewed too.
  std::string role;
  std::string session_name;
  std::string endpoint;      // The URL of the token service.
  std::filesystem::path ca;  // If empty, the system's CAs are trusted.
};

// This provider exchanges an OpenID token for a role's keys, with STS's AssumeRoleWithWebIdentity.
std::unique_ptr<KeyProvider> WebIdentityKeys(WebIdentity identity);

}  // namespace fedagg::s3
