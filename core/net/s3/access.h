#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "core/net/s3/credentials.h"

namespace fedagg::s3 {

// How a store is reached, apart from its address.
struct Access {
  // Where settings and keys may come from. Each has the ones before it too.
  enum class Sources {
    kVariables,       // Without $AWS_PROFILE and a web identity.
    kNamedIdentity,   // $AWS_PROFILE, and a web identity.
    kDefaultProfile,  // If the variables lead to no keys.
  };

  struct Options {
    std::filesystem::path ca;  // The user's own choice, which overrides $AWS_CA_BUNDLE.
    bool insecure = false;     // Lets a web identity go to another machine without TLS.
    Sources sources = Sources::kDefaultProfile;
  };

  // From the AWS_* variables and the profile. It asks no service, and runs no program.
  static Result<Access> Discover(const Options& options);

  std::string region = "us-east-1";
  std::string endpoint;                      // Where s3:// leads. Empty for Amazon.
  std::filesystem::path ca;                  // Empty for the system's.
  std::shared_ptr<Credentials> credentials;  // Null if there are none.
};

// The CA to trust for a store: `chosen`, or else $AWS_CA_BUNDLE, or else none for the system's.
// Fails if the file holds no certificate.
Result<std::filesystem::path> ChooseAuthority(const std::filesystem::path& chosen);

// Such as s3.eu-west-1.amazonaws.com.
std::string AmazonHost(std::string_view service, std::string_view region);

}  // namespace fedagg::s3
