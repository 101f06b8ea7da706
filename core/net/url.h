#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/net/address.h"

namespace fedagg {

// A URL of the form SCHEME://[USER@]HOST[:PORT][/PATH]. Every part except `address` is exactly as
// it was written.
struct Url {
  // Fails if the URL has a password, a query or a fragment. No error quotes the text, which may
  // hold a secret.
  static Result<Url> Parse(std::string_view text);

  std::string scheme;
  std::string user;
  std::string host_and_port;
  Address address;   // See AddressInUrl.
  std::string path;  // Has no slash at either end.
};

// Returns the host that libcurl would connect to for this URL, or nothing if libcurl refuses the
// URL. An IP address is in its standard form, so 127.1 becomes 127.0.0.1. The port is 0 if the URL
// has none.
std::optional<Address> AddressInUrl(const std::string& url);

// Whether the URL is valid and its host passes Address::IsThisMachine.
bool IsUrlOfThisMachine(const std::string& url);

// Returns the URL with "***" in place of any password, for use in a message.
std::string WithPasswordHidden(std::string_view url);

// Writes every byte as %XX, except letters, digits, "-._~" and the characters in `kept`.
std::string PercentEncoded(std::string_view text, std::string_view kept = "");

// Decodes each %XX. A % that is not followed by two hexadecimal digits stays as it is.
std::string PercentDecoded(std::string_view text);

}  // namespace fedagg
