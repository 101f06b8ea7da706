#include "core/s3/request.h"

#include <algorithm>
#include <array>
#include <memory>

#include <curl/curl.h>

#include "core/base/jitter.h"
#include "core/base/releaser.h"
#include "core/base/sleep.h"
#include "core/base/text.h"
#include "core/base/url.h"

namespace fedagg::s3 {
namespace {

constexpr size_t kMostReplyBytes = size_t{16} << 20;
constexpr int kAttempts = 9;
constexpr long kBufferBytes = 256L << 10;
constexpr long kConnectSeconds = 10;
constexpr long kSilenceSeconds = 60;
constexpr Duration kFirstBackOff = std::chrono::milliseconds(100);
constexpr Duration kLastBackOff = std::chrono::seconds(5);

// Beside any 5xx but 501, a 408 and a 429.
constexpr auto kPassingCodes =
    std::to_array<std::string_view>({"IncompleteBody", "InternalError", "OperationAborted",
                                     "RequestTimeout", "ServiceUnavailable", "SlowDown"});

// One to a thread, which keeps its connection open from one request to the next.
CURL* Handle() {
  thread_local const std::unique_ptr<CURL, Releaser<curl_easy_cleanup>> handle(curl_easy_init());
  FEDAGG_CHECK(handle != nullptr);
  return handle.get();
}

// The part before the path, which holds no secret.
std::string_view Origin(std::string_view url) {
  return url.substr(0, url.find_first_of("/?", url.find("://") + 3));
}

bool IsOnThisMachine(std::string_view url) {
  const Result<Url> plain = Url::Parse(Origin(url));
  return plain.ok() && plain->address.IsThisMachine();
}

class Attempt {
 public:
  // `delivered` counts what `on_data` has had.
  Attempt(const Request& request, uint64_t& delivered, std::stop_token stop)
      : request_(request), delivered_(delivered), stop_(std::move(stop)) {}

  Result<Request::Response> Run() {
    // No wait for "100 Continue".
    const std::unique_ptr<curl_slist, Releaser<curl_slist_free_all>> headers(
        curl_slist_append(nullptr, "Expect:"));
    std::array<char, CURL_ERROR_SIZE> cause{};
    Set(CURLOPT_HTTPHEADER, headers.get());
    Set(CURLOPT_ERRORBUFFER, cause.data());
    Prepare();
    const CURLcode code = curl_easy_perform(curl_);
    if (curl_header* etag = nullptr;
        curl_easy_header(curl_, "ETag", 0, CURLH_HEADER, -1, &etag) == CURLHE_OK) {
      response_.etag = etag->value;
    }
    const long status = HttpStatus();
    curl_easy_reset(curl_);  // It points into this frame, and the next request starts afresh.
    if (stop_.stop_requested()) return Fail("it was not waited for any longer");
    FEDAGG_TRY(taken_);
    // A store that refuses a body may hang up before it has all of it.
    if (code == CURLE_OK || status >= 300) return Judge(status);
    const bool lasting = code == CURLE_PEER_FAILED_VERIFICATION ||
                         code == CURLE_SSL_CACERT_BADFILE || code == CURLE_UNSUPPORTED_PROTOCOL ||
                         code == CURLE_URL_MALFORMAT;
    return Error{cause.front() != 0 ? cause.data() : curl_easy_strerror(code),
                 lasting ? ErrorCode::kTurnedAway : ErrorCode::kUnreachable};
  }

 private:
  void Set(CURLoption option, auto value) { curl_easy_setopt(curl_, option, value); }

  void Prepare() {
    const std::string& url = request_.url;
    Set(CURLOPT_URL, url.c_str());
    Set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_LOW_SPEED_TIME, kSilenceSeconds);
    Set(CURLOPT_BUFFERSIZE, kBufferBytes);
    Set(CURLOPT_UPLOAD_BUFFERSIZE, kBufferBytes);
    Set(CURLOPT_NOPROGRESS, 0L);
    Set(CURLOPT_XFERINFOFUNCTION, OnProgress);
    Set(CURLOPT_XFERINFODATA, this);
    Set(CURLOPT_WRITEFUNCTION, OnData);
    Set(CURLOPT_WRITEDATA, this);
    if (!request_.ca.empty()) Set(CURLOPT_CAINFO, request_.ca.c_str());
    if (IsOnThisMachine(url)) Set(CURLOPT_NOPROXY, "*");
    if (const auto& range = request_.range) {
      Set(CURLOPT_RANGE, fmt::format("{}-{}", range->begin + delivered_, range->end - 1).c_str());
    }
    if (request_.method != "PUT" && request_.method != "POST") return;
    Set(CURLOPT_UPLOAD, 1L);
    Set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(unsent_.size()));
    Set(CURLOPT_READFUNCTION, OnRoom);
    Set(CURLOPT_READDATA, this);
  }

  long HttpStatus() const {
    long status = 0;
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  // Completing an upload can fail after its status of 200 has been sent.
  Result<Request::Response> Judge(long status) {
    const std::vector<std::string> codes = Elements(response_.body, "Code");
    if (status / 100 == 2 && codes.empty()) {
      if (!request_.range || Wanted() == 0) return std::move(response_);
      return Fail("the object is {} short", Counted(Wanted(), "byte"));
    }
    const std::string code = codes.empty() ? "" : Shortened(codes.front(), 64);
    const bool passing = (status >= 500 && status != 501) || status == 408 || status == 429 ||
                         std::ranges::count(kPassingCodes, code) > 0;
    // A fresh link mends that.
    const bool has_expired = response_.body.find("Request has expired") != std::string::npos;
    const bool denied = (status == 401 || status == 403) && !has_expired;
    return Error{fmt::format("it answers {}{}{}", status, code.empty() ? "" : " ", code),
                 passing  ? ErrorCode::kUnreachable
                 : denied ? ErrorCode::kTurnedAway
                          : ErrorCode::kOther};
  }

  uint64_t Wanted() const { return request_.range->end - request_.range->begin - delivered_; }

  Status Take(Bytes data) {
    if (!request_.range || HttpStatus() / 100 != 2) {
      response_.body += AsText(data);
      return response_.body.size() > kMostReplyBytes ? Fail("its answer is endless") : Status();
    }
    if (data.size() > Wanted() || HttpStatus() != 206) return Fail("it does not keep to a range");
    delivered_ += data.size();
    return request_.on_data(data);
  }

  static size_t OnData(char* data, size_t, size_t size, void* self) {
    Attempt& attempt = *static_cast<Attempt*>(self);
    attempt.taken_ = attempt.Take(std::as_bytes(std::span(data, size)));
    return attempt.taken_.ok() ? size : 0;
  }

  static size_t OnRoom(char* room, size_t, size_t size, void* self) {
    Rope& unsent = static_cast<Attempt*>(self)->unsent_;
    size = std::min(size, unsent.size());
    unsent.Take(size).CopyTo(std::as_writable_bytes(std::span(room, size)));
    return size;
  }

  static int OnProgress(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t sent) {
    const Attempt& attempt = *static_cast<Attempt*>(self);
    if (attempt.request_.on_sent) attempt.request_.on_sent(sent);
    return attempt.stop_.stop_requested() ? 1 : 0;
  }

  const Request& request_;
  uint64_t& delivered_;
  const std::stop_token stop_;
  CURL* const curl_ = Handle();
  Rope unsent_{request_.body};
  Request::Response response_;
  Status taken_;
};

}  // namespace

Result<Request::Response> Request::Send(const std::stop_token& stop) const {
  uint64_t delivered = 0;
  for (int failures = 1;; ++failures) {
    const uint64_t before = delivered;
    Result<Response> response = Attempt(*this, delivered, stop).Run();
    if (response.ok()) return response;
    if (delivered > before) failures = 1;
    const bool may_pass = response.error().code == ErrorCode::kUnreachable && failures < kAttempts;
    if (may_pass &&
        Sleep(Jittered(std::min(kFirstBackOff * (1 << (failures - 1)), kLastBackOff)), stop).ok())
      continue;
    return std::move(response).In(
        fmt::format("a {} to the store at {} failed", method, Origin(url)));
  }
}

bool IsPrivate(std::string_view url) { return url.starts_with("https://") || IsOnThisMachine(url); }

std::vector<std::string> Elements(std::string_view xml, std::string_view name) {
  const std::string start = fmt::format("<{}>", name);
  std::vector<std::string> texts;
  for (size_t at = xml.find(start); at != std::string_view::npos; at = xml.find(start)) {
    xml.remove_prefix(at + start.size());
    texts.emplace_back(xml.substr(0, xml.find('<')));
  }
  return texts;
}

}  // namespace fedagg::s3
