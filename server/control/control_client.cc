#include "server/control/control_client.h"

#include <array>
#include <memory>

#include <curl/curl.h>

#include "core/base/releaser.h"
#include "core/io/file.h"
#include "core/net/listening_sockets.h"
#include "core/text/parse.h"
#include "server/control/control_file.h"
#include "server/store/json_values.h"

namespace fedagg {
namespace {

constexpr size_t kMaxReplyBytes = size_t{1} << 30;
constexpr long kConnectSeconds = 10;
constexpr long kReadSeconds = 60;
constexpr long kUnauthorized = 401;

Result<bool> IsOnThisMachine(const std::string& url) {
  const std::unique_ptr<CURLU, Releaser<curl_url_cleanup>> parsed(curl_url());
  char* text = nullptr;
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      curl_url_get(parsed.get(), CURLUPART_HOST, &text, 0) != CURLUE_OK) {
    return Fail("'{}' is not a URL such as http://127.0.0.1:8081", url);
  }
  const std::unique_ptr<char, Releaser<curl_free>> host(text);
  return IsLoopback(FEDAGG_TRY(Address::Parse(fmt::format("{}:0", host.get()))));
}

Error NoServerIn(const std::filesystem::path& folder) {
  return {fmt::format("no server is running in {}", folder.string()), ErrorCode::kUnreachable};
}

size_t Append(const char* data, size_t, size_t size, void* target) {
  std::string& body = *static_cast<std::string*>(target);
  if (body.size() + size > kMaxReplyBytes) return 0;
  body.append(data, size);
  return size;
}

Result<std::string> Interpret(long status, std::string body, const std::string& url) {
  Status refusal;
  const Status understood = json::Read(body, [&](const json::Parsed& json) -> Status {
    if (status != 200) {
      refusal = Error{json.at("error").get<std::string>()};
    } else if (json::CountOf(json.at("version")) > 1) {
      refusal = Fail("{} is a newer fedagg", url);
    }
    return {};
  });
  if (!understood.ok())
    return Fail("{} is not the --http of a fedagg (HTTP status {})", url, status);
  FEDAGG_TRY(refusal);
  return body;
}

}  // namespace

Status RunLocation::Resolve(const std::string& word) {
  const bool has_scheme = word.starts_with("http://") || word.starts_with("https://");
  if (!has_scheme && (Exists(word) || !Address::Parse(word).ok())) {
    if (word.find("://") != std::string::npos) return Fail("'{}' is neither http nor https", word);
    folder = FEDAGG_TRY(NonEmpty(word));
    return {};
  }
  url = has_scheme ? word : "http://" + word;
  url.erase(url.find_last_not_of('/') + 1);
  if (const std::string variable = Environment("FEDAGG_ADMIN_TOKEN");
      token.empty() && !variable.empty()) {
    token = FEDAGG_TRY(http::ParseAdminToken(variable).In("FEDAGG_ADMIN_TOKEN"));
  }
  const bool is_near = FEDAGG_TRY(IsOnThisMachine(url));
  if (token.empty() || is_near || insecure || url.starts_with("https://")) return {};
  return Fail(
      "the admin token would go to {} in the clear: use https or a tunnel, or give --insecure",
      url);
}

Result<ControlClient> ControlClient::At(const RunLocation& location) {
  if (!location.folder) return ControlClient(location);
  const auto file = FEDAGG_TRY(http::ControlFile::Read(*location.folder));
  if (!file) return NoServerIn(*location.folder);
  return ControlClient({.folder = location.folder, .url = file->url, .token = file->token});
}

Result<std::string> ControlClient::Get(std::string_view path) const {
  Reply reply = FEDAGG_TRY(Ask(path, /*post=*/false));
  return Interpret(reply.status, std::move(reply.body), location_.url);
}

Result<std::string> ControlClient::Post(std::string_view path) const {
  Reply reply = FEDAGG_TRY(Ask(path, /*post=*/true));
  return Interpret(reply.status, std::move(reply.body), location_.url);
}

Status ControlClient::CheckHealth() const {
  const Reply reply = FEDAGG_TRY(Ask("/healthz", /*post=*/false));
  if (reply.status == 200) return {};
  return Fail("{} answers {}: {}", location_.url, reply.status, Truncate(Trim(reply.body), 200));
}

Result<ControlClient::Reply> ControlClient::Ask(std::string_view path, bool post) const {
  const std::string& url = location_.url;
  const std::unique_ptr<CURL, Releaser<curl_easy_cleanup>> curl(curl_easy_init());
  if (curl == nullptr) return Fail("libcurl did not start");
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(curl.get(), option, value);
  };
  std::string body;
  std::array<char, CURL_ERROR_SIZE> cause{};
  set(CURLOPT_URL, fmt::format("{}{}", url, path).c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_WRITEFUNCTION, Append);
  set(CURLOPT_WRITEDATA, &body);
  set(CURLOPT_ERRORBUFFER, cause.data());
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  post ? set(CURLOPT_POSTFIELDS, "") : set(CURLOPT_TIMEOUT, kReadSeconds);
  if (location_.folder || FEDAGG_TRY(IsOnThisMachine(url))) set(CURLOPT_NOPROXY, "*");
  if (!location_.ca.empty()) set(CURLOPT_CAINFO, location_.ca.c_str());
  if (!location_.token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, location_.token.c_str());
  }

  const CURLcode code = curl_easy_perform(curl.get());
  if (code == CURLE_COULDNT_CONNECT) {
    return Error{fmt::format("no server answers at {}", url), ErrorCode::kUnreachable};
  }
  if (code != CURLE_OK) {
    return Fail(
        "no answer from {}: {}{}", url,
        cause.front() != 0 ? cause.data() : curl_easy_strerror(code),
        code == CURLE_UNSUPPORTED_PROTOCOL ? "; that may be its --listen, and not its --http" : "");
  }
  long status = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status == kUnauthorized && !location_.token.empty()) {
    // Another server may have the port of one that was killed.
    if (location_.folder) return NoServerIn(*location_.folder);
    return Fail("what --token-file or $FEDAGG_ADMIN_TOKEN holds is not the admin token of {}", url);
  }
  return Reply{status, std::move(body)};
}

}  // namespace fedagg
