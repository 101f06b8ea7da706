#include "server/control/control_client.h"

#include <utility>

#include "core/io/file.h"
#include "core/json/json.h"
#include "core/net/http_transfer.h"
#include "core/net/url.h"
#include "core/system/environment.h"
#include "core/text/parse.h"
#include "server/control/control_file.h"
#include "server/status/document.h"

namespace fedagg {
namespace {

constexpr size_t kMaxReplyBytes = size_t{1} << 30;
constexpr long kReadSeconds = 60;
constexpr long kUnauthorized = 401;

Status CheckIsUrl(const std::string& url) {
  if (AddressInUrl(url)) return {};
  return Fail("'{}' is not a URL such as http://127.0.0.1:8081", WithPasswordHidden(url));
}

Error NoServerIn(const std::filesystem::path& folder) {
  return {fmt::format("no server is running in {}", folder.string()), ErrorCode::kUnreachable};
}

// Returns the body if it is a successful answer of a fedagg server that this version understands.
Result<std::string> CheckReply(long status, std::string body, const std::string& url) {
  Status answer;
  const Status understood = json::Read(body, [&](const json::Parsed& json) -> Status {
    if (status != 200) {
      answer = Error{json.at("error").get<std::string>()};
    } else if (json::CountOf(json.at("version")) > kStatusVersion) {
      answer = Fail("{} is a newer fedagg", url);
    }
    return {};
  });
  if (!understood.ok())
    return Fail("{} is not the --http of a fedagg (HTTP status {})", url, status);
  FEDAGG_TRY(answer);
  return body;
}

}  // namespace

Status RunLocation::Resolve(const std::string& argument) {
  const bool has_scheme = argument.starts_with("http://") || argument.starts_with("https://");
  if (!has_scheme && (Exists(argument) || !Address::Parse(argument).ok())) {
    if (argument.find("://") != std::string::npos) {
      return Fail("'{}' is neither http nor https", WithPasswordHidden(argument));
    }
    folder = FEDAGG_TRY(NonEmpty(argument));
    return {};
  }
  url = has_scheme ? argument : "http://" + argument;
  url.erase(url.find_last_not_of('/') + 1);
  if (const std::string variable = Environment("FEDAGG_ADMIN_TOKEN");
      token.empty() && !variable.empty()) {
    token = FEDAGG_TRY(http::ParseAdminToken(variable).In("FEDAGG_ADMIN_TOKEN"));
  }
  FEDAGG_TRY(CheckIsUrl(url));
  if (token.empty() || insecure || url.starts_with("https://") || IsUrlOfThisMachine(url)) {
    return {};
  }
  return Fail(
      "the admin token would go to {} in the clear: use https or a tunnel, or give --insecure",
      WithPasswordHidden(url));
}

Result<ControlClient> ControlClient::Create(const RunLocation& location) {
  if (!location.folder) return ControlClient(location);
  const auto file = FEDAGG_TRY(http::ControlFile::Read(*location.folder));
  if (!file) return NoServerIn(*location.folder);
  return ControlClient({.folder = location.folder, .url = file->url, .token = file->token});
}

Result<std::string> ControlClient::Get(std::string_view path) const {
  Reply reply = FEDAGG_TRY(Send(path, /*post=*/false));
  return CheckReply(reply.status, std::move(reply.body), WithPasswordHidden(location_.url));
}

Result<std::string> ControlClient::Post(std::string_view path) const {
  Reply reply = FEDAGG_TRY(Send(path, /*post=*/true));
  return CheckReply(reply.status, std::move(reply.body), WithPasswordHidden(location_.url));
}

Status ControlClient::CheckHealth() const {
  const Reply reply = FEDAGG_TRY(Send("/healthz", /*post=*/false));
  if (reply.status == 200) return {};
  return Fail("{} answers {}: {}", WithPasswordHidden(location_.url), reply.status,
              Truncate(Trim(reply.body), 200));
}

Result<ControlClient::Reply> ControlClient::Send(std::string_view path, bool post) const {
  const CurlHandle handle(curl_easy_init());
  if (handle == nullptr) return Fail("libcurl did not start");
  std::string body;
  HttpTransfer transfer(handle, fmt::format("{}{}", location_.url, path), [&](Bytes piece) {
    if (body.size() + piece.size() > kMaxReplyBytes) return false;
    body += AsText(piece);
    return true;
  });
  transfer.Set(CURLOPT_TCP_KEEPALIVE, 1L);
  if (post) {
    transfer.Set(CURLOPT_POSTFIELDS, "");
  } else {
    transfer.Set(CURLOPT_TIMEOUT, kReadSeconds);
  }
  // The server of a run folder is on this machine, whichever address it listens on.
  if (location_.folder) transfer.Set(CURLOPT_NOPROXY, "*");
  if (!location_.ca.empty()) transfer.TrustOnly(location_.ca);
  if (!location_.token.empty()) {
    transfer.Set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    transfer.Set(CURLOPT_XOAUTH2_BEARER, location_.token.c_str());
  }

  const CURLcode code = transfer.Perform();
  const std::string url = WithPasswordHidden(location_.url);
  if (code == CURLE_COULDNT_CONNECT) {
    return Error{fmt::format("no server answers at {}", url), ErrorCode::kUnreachable};
  }
  if (code != CURLE_OK) {
    return Fail(
        "no answer from {}: {}{}", url, transfer.ErrorText(code),
        code == CURLE_UNSUPPORTED_PROTOCOL ? "; that may be its --listen, and not its --http" : "");
  }
  const long status = transfer.status();
  if (status == kUnauthorized && !location_.token.empty()) {
    // The folder's server may have been killed, and another server may now have its port.
    if (location_.folder) return NoServerIn(*location_.folder);
    return Fail("what --token-file or $FEDAGG_ADMIN_TOKEN holds is not the admin token of {}", url);
  }
  return Reply{status, std::move(body)};
}

}  // namespace fedagg
