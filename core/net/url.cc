#include "core/net/url.h"

#include <algorithm>
#include <memory>

#include <curl/curl.h>

#include "core/base/releaser.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

using CurlText = std::unique_ptr<char, Releaser<curl_free>>;

// Returns an empty string if the URL does not have this part.
std::string PartOf(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, 0) != CURLUE_OK) return "";
  return CurlText(text).get();
}

// The pieces of SCHEME://USER_INFO@HOST_AND_PORT/PATH, as views of the text.
struct UrlPieces {
  std::string_view scheme;
  std::string_view user_info;
  std::string_view host_and_port;
  std::string_view path;
};

// libcurl cannot do this step. It refuses a user name that holds an @, such as an e-mail address,
// and it gives no part of a URL that it refuses.
std::optional<UrlPieces> SplitUrl(std::string_view text) {
  const size_t mark = text.find("://");
  if (mark == std::string_view::npos) return std::nullopt;
  const std::string_view rest = text.substr(mark + 3);
  const std::string_view authority = rest.substr(0, rest.find('/'));
  const size_t at = authority.rfind('@');
  return UrlPieces{.scheme = text.substr(0, mark),
                   .user_info = authority.substr(0, at == std::string_view::npos ? 0 : at),
                   .host_and_port = authority.substr(at + 1),
                   .path = rest.substr(authority.size())};
}

std::string_view TrimSlashes(std::string_view path) {
  path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
  return path.substr(0, path.find_last_not_of('/') + 1);
}

}  // namespace

Result<Url> Url::Parse(std::string_view text) {
  const std::optional<UrlPieces> pieces = SplitUrl(text);
  if (!pieces) return Fail("it does not start with a scheme and ://");
  if (text.find_first_of("?#") != std::string_view::npos) return Fail("it may hold no ? or #");
  if (pieces->user_info.find(':') != std::string_view::npos) {
    return Fail("it may hold no password, which others could see there");
  }
  // The caller checks the real scheme. libcurl would ignore a colon that has no port after it.
  const auto address = AddressInUrl(fmt::format("http://{}", pieces->host_and_port));
  if (!address || pieces->host_and_port.ends_with(':')) {
    return Fail("its host or port is not valid");
  }
  return Url{std::string(pieces->scheme), std::string(pieces->user_info),
             std::string(pieces->host_and_port), *address, std::string(TrimSlashes(pieces->path))};
}

std::optional<Address> AddressInUrl(const std::string& url) {
  const std::unique_ptr<CURLU, Releaser<curl_url_cleanup>> parsed(curl_url());
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return std::nullopt;
  std::string host = PartOf(parsed.get(), CURLUPART_HOST);
  if (host.empty()) return std::nullopt;
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  if (const std::string zone = PartOf(parsed.get(), CURLUPART_ZONEID); !zone.empty()) {
    host += '%' + zone;
  }
  return Address{host, ParseNumber<uint16_t>(PartOf(parsed.get(), CURLUPART_PORT)).value_or(0)};
}

bool IsUrlOfThisMachine(const std::string& url) {
  const std::optional<Address> address = AddressInUrl(url);
  return address && address->IsThisMachine();
}

std::string WithPasswordHidden(std::string_view url) {
  const std::optional<UrlPieces> pieces = SplitUrl(url);
  const size_t colon = pieces ? pieces->user_info.find(':') : std::string_view::npos;
  if (colon == std::string_view::npos) return std::string(url);
  return fmt::format("{}://{}:***@{}{}", pieces->scheme, pieces->user_info.substr(0, colon),
                     pieces->host_and_port, pieces->path);
}

std::string PercentEncoded(std::string_view text, std::string_view kept) {
  constexpr std::string_view kUnreserved =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";
  std::string encoded;
  for (const char letter : text) {
    if (kUnreserved.find(letter) != kUnreserved.npos || kept.find(letter) != kept.npos) {
      encoded += letter;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<uint8_t>(letter));
    }
  }
  return encoded;
}

std::string PercentDecoded(std::string_view text) {
  if (text.empty()) return "";  // libcurl takes a length of 0 to mean a C string.
  int size = 0;
  const CurlText decoded(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size));
  FEDAGG_CHECK(decoded != nullptr);
  return {decoded.get(), static_cast<size_t>(size)};
}

}  // namespace fedagg
