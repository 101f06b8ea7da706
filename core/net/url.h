#pragma once

#include <string>
#include <string_view>

#include "core/net/address.h"

namespace fedagg {

// SCHEME://[USER@]HOST[:PORT][/PATH]. Its parts are as they were written.
struct Url {
  // Fails for one with a password or a query. No error quotes the text, which may hold a secret.
  static Result<Url> Parse(std::string_view text);

  std::string scheme;
  std::string user;
  Address address;   // Its port is 0 if none was given.
  std::string path;  // With no slash at either end.
};

// Every byte but letters, digits, "-._~" and those in `kept` becomes %XX.
std::string PercentEncoded(std::string_view text, std::string_view kept = "");

// A % that starts no such escape stays as it is.
std::string PercentDecoded(std::string_view text);

}  // namespace fedagg
