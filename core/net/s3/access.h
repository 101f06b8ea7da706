#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "core/net/s3/credentials.h"

namespace fedagg::s3 {

// The settings and credentials for using a store, without the bucket's address.
struct Access {
  // Where settings and keys may come from. Each value also allows the sources of the values before
  // it.
  enum class Sources {
    kVariables,       // The AWS_* variables, except $AWS_PROFILE and a web identity.
    kNamedIdentity,   // Also $AWS_PROFILE and a web identity.
    kDefaultProfile,  // Also the default profile, if the variables give no keys.
  };

  struct Options {
    std::filesystem::path ca;  // The CA that the user chose. It overrides $AWS_CA_BUNDLE.
    bool insecure = false;     // Lets a web identity go to another machine without TLS.
    Sources sources = Sources::kDefaultProfile;
  };

  // Reads the AWS_* variables and the profile. It contacts no service, and runs no program.
  static Result<Access> Discover(const Options& options);

  std::string region = "us-east-1";
  std::string endpoint;                      // The server for s3:// addresses. Empty means Amazon.
  std::filesystem::path ca;                  // If empty, the system's CAs are trusted.
  std::shared_ptr<Credentials> credentials;  // Null if no source has keys.
};

// Returns the CA file to trust for a store: `chosen` if it is given, and otherwise $AWS_CA_BUNDLE.
// An empty result means the system's CAs. Fails if the file holds no certificate.
Result<std::filesystem::path> ChooseAuthority(const std::filesystem::path& chosen);

// Returns a host name such as s3.eu-west-1.amazonaws.com.
std::string AmazonHost(std::string_view service, std::string_view region);

}  // namespace fedagg::s3
