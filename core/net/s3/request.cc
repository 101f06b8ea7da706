#include "core/net/s3/request.h"

#include <algorithm>
#include <array>
#include <memory>

#include <curl/curl.h>

#include "core/base/releaser.h"
#include "core/concurrency/jitter.h"
#include "core/concurrency/sleep.h"
#include "core/net/url.h"
#include "core/text/text.h"

namespace fedagg::s3 {
namespace {

constexpr size_t kMaxReplyBytes = size_t{16} << 20;
constexpr int kAttempts = 9;
constexpr int kMaxSignatures = 3;  // The first, one for another region, and one for other keys.
constexpr long kBufferBytes = 256L << 10;
constexpr long kConnectSeconds = 10;
constexpr long kSilenceSeconds = 60;
constexpr long kMinBytesPerSecond = 256;  // Of an object, so that a trickle ends too.
constexpr Duration kFirstBackOff = std::chrono::milliseconds(100);
constexpr Duration kLastBackOff = std::chrono::seconds(5);

// Beside any 5xx but 501, a 408 and a 429.
constexpr auto kPassingCodes = std::to_array<std::string_view>(
    {"IDPCommunicationError", "IncompleteBody", "InternalError", "OperationAborted",
     "RequestTimeout", "ServiceUnavailable", "SlowDown", "Throttling"});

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

ErrorCode CodeFor(long status, const Refusal& refusal) {
  if ((status >= 500 && status != 501) || status == 408 || status == 429 ||
      std::ranges::count(kPassingCodes, refusal.code) > 0) {
    return ErrorCode::kUnreachable;
  }
  // A fresh link fixes these.
  const bool has_expired = refusal.blames_keys() || refusal.message == "Request has expired";
  const bool denied = status == 401 || status == 403;
  return denied && !has_expired ? ErrorCode::kTurnedAway : ErrorCode::kOther;
}

std::string Describe(long status, const Refusal& refusal) {
  std::string text = fmt::format("it answers {}", status);
  if (!refusal.code.empty()) text += ' ' + refusal.code;
  if (!refusal.message.empty()) text += fmt::format(" ({})", refusal.message);
  if (!refusal.region.empty()) text += fmt::format("; the bucket's region is {}", refusal.region);
  return text;
}

class Attempt {
 public:
  // `delivered` counts what `on_data` has had.
  Attempt(const Request& request, const std::string& url, uint64_t& delivered, std::stop_token stop)
      : request_(request), url_(url), delivered_(delivered), stop_(std::move(stop)) {}

  Result<Request::Response> Run() {
    // No wait for "100 Continue".
    const std::unique_ptr<curl_slist, Releaser<curl_slist_free_all>> headers(
        curl_slist_append(nullptr, "Expect:"));
    if (!request_.content_type.empty()) {
      curl_slist_append(headers.get(), ("Content-Type: " + request_.content_type).c_str());
    }
    std::array<char, CURL_ERROR_SIZE> cause{};
    Set(CURLOPT_HTTPHEADER, headers.get());
    Set(CURLOPT_ERRORBUFFER, cause.data());
    Prepare();
    const CURLcode code = curl_easy_perform(curl_);
    response_.etag = Header("ETag");
    response_.is_delete_marker = Header("x-amz-delete-marker") == "true";
    const std::string region = Header("x-amz-bucket-region");
    const long status = HttpStatus();
    curl_easy_reset(curl_);  // It points into this frame, and the next request starts afresh.
    if (stop_.stop_requested())
      return Error{"it was not waited for any longer", ErrorCode::kUnreachable};
    FEDAGG_TRY(taken_);
    // A store that refuses a body may hang up before it has all of it.
    if (code == CURLE_OK || status >= 300) return Judge(status, region);
    const bool lasting = code == CURLE_PEER_FAILED_VERIFICATION ||
                         code == CURLE_SSL_CACERT_BADFILE || code == CURLE_UNSUPPORTED_PROTOCOL ||
                         code == CURLE_URL_MALFORMAT;
    return Error{cause.front() != 0 ? cause.data() : curl_easy_strerror(code),
                 lasting ? ErrorCode::kTurnedAway : ErrorCode::kUnreachable};
  }

  // Why the service refused it, if it did.
  const std::optional<Refusal>& refusal() const { return refusal_; }

 private:
  void Set(CURLoption option, auto value) { curl_easy_setopt(curl_, option, value); }

  std::string Header(const char* name) const {
    curl_header* header = nullptr;
    const CURLHcode code = curl_easy_header(curl_, name, 0, CURLH_HEADER, -1, &header);
    return code == CURLHE_OK ? header->value : "";
  }

  // libcurl has a file and a folder of CAs built in, and ignores OpenSSL's variables for them.
  void SetTrust() {
    if (!request_.ca.empty()) {
      Set(CURLOPT_CAINFO, request_.ca.c_str());
      return Set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    }
    const std::string file = Environment("SSL_CERT_FILE");
    const std::string folder = Environment("SSL_CERT_DIR");
    if (!file.empty()) Set(CURLOPT_CAINFO, file.c_str());
    if (!folder.empty()) Set(CURLOPT_CAPATH, folder.c_str());
  }

  void Prepare() {
    Set(CURLOPT_URL, url_.c_str());
    Set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    Set(CURLOPT_LOW_SPEED_LIMIT,
        request_.range || request_.method == "PUT" ? kMinBytesPerSecond : 1L);
    Set(CURLOPT_LOW_SPEED_TIME, kSilenceSeconds);
    Set(CURLOPT_BUFFERSIZE, kBufferBytes);
    Set(CURLOPT_UPLOAD_BUFFERSIZE, kBufferBytes);
    Set(CURLOPT_NOPROGRESS, 0L);
    Set(CURLOPT_XFERINFOFUNCTION, OnProgress);
    Set(CURLOPT_XFERINFODATA, this);
    Set(CURLOPT_WRITEFUNCTION, OnData);
    Set(CURLOPT_WRITEDATA, this);
    SetTrust();
    if (IsOnThisMachine(url_)) Set(CURLOPT_NOPROXY, "*");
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
  Result<Request::Response> Judge(long status, const std::string& region) {
    refusal_ = ParseRefusal(response_.body);
    if (status / 100 == 2 && !refusal_) {
      if (!request_.range || Wanted() == 0) return std::move(response_);
      return Fail("the object is {} short", Pluralize(Wanted(), "byte"));
    }
    if (!refusal_) refusal_.emplace();
    if (IsRegion(region)) refusal_->region = region;
    // Some stores name their region in every error. Only these can mean that ours is wrong.
    if (status != 301 && status != 307 && status != 400) refusal_->region.clear();
    return Error{Describe(status, *refusal_), CodeFor(status, *refusal_)};
  }

  uint64_t Wanted() const { return request_.range->end - request_.range->begin - delivered_; }

  Status Take(Bytes data) {
    if (!request_.range || HttpStatus() / 100 != 2) {
      response_.body += AsText(data);
      return response_.body.size() > kMaxReplyBytes ? Fail("its answer is endless") : Status();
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
  const std::string& url_;
  uint64_t& delivered_;
  const std::stop_token stop_;
  CURL* const curl_ = Handle();
  Rope unsent_{request_.body};
  Request::Response response_;
  std::optional<Refusal> refusal_;
  Status taken_;
};

// All the attempts at one request.
class Delivery {
 public:
  Delivery(const Request& request, std::stop_token stop)
      : request_(request), stop_(std::move(stop)) {}

  Result<Request::Response> Run() {
    for (;;) {
      const uint64_t before = delivered_;
      Attempt attempt(request_, url_, delivered_, stop_);
      Result<Request::Response> response = attempt.Run();
      if (response.ok()) return response;
      if (delivered_ > before) failures_ = 0;
      if (response.error().code == ErrorCode::kUnreachable) {
        if (!BackOff()) return response;
      } else if (!attempt.refusal() || !FEDAGG_TRY(SignAgain(*attempt.refusal()))) {
        return response;
      }
    }
  }

  const std::string& url() const { return url_; }

 private:
  // These two give whether to try again.

  bool BackOff() {
    const Duration time = std::min(kFirstBackOff * (1 << failures_), kLastBackOff);
    return ++failures_ < kAttempts && Sleep(Jittered(time), stop_).ok();
  }

  Result<bool> SignAgain(const Refusal& refusal) {
    if (!request_.sign_again) return false;
    if (++signatures_ > kMaxSignatures) {
      if (!refusal.blames_keys()) return false;
      return Error{fmt::format("it refuses even new keys ({})", refusal.code),
                   ErrorCode::kTurnedAway};
    }
    const std::optional<std::string> url = FEDAGG_TRY(request_.sign_again(refusal, stop_));
    if (url) url_ = *url;
    return url.has_value();
  }

  const Request& request_;
  const std::stop_token stop_;
  std::string url_ = request_.url;
  uint64_t delivered_ = 0;
  int failures_ = 0;  // Since bytes were last delivered.
  int signatures_ = 1;
};

}  // namespace

Result<Request::Response> Request::Send(const std::stop_token& stop) const {
  Delivery delivery(*this, stop);
  Result<Response> response = delivery.Run();
  if (response.ok()) return response;
  return std::move(response).In(
      fmt::format("a {} to the {} at {} failed", method, service, Origin(delivery.url())));
}

bool IsPrivate(std::string_view url) { return url.starts_with("https://") || IsOnThisMachine(url); }

}  // namespace fedagg::s3
