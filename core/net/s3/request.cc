#include "core/net/s3/request.h"

#include <algorithm>
#include <array>
#include <memory>

#include "core/base/releaser.h"
#include "core/concurrency/jitter.h"
#include "core/concurrency/sleep.h"
#include "core/net/http_transfer.h"
#include "core/net/url.h"
#include "core/system/environment.h"
#include "core/text/text.h"

namespace fedagg::s3 {
namespace {

constexpr size_t kMaxReplyBytes = size_t{16} << 20;
constexpr int kMaxAttempts = 9;
// The first signature, one for another region, and one for new keys.
constexpr int kMaxSignatures = 3;
constexpr long kBufferBytes = 256L << 10;
constexpr long kStallSeconds = 60;
constexpr long kMinBytesPerSecond = 256;  // A slower transfer of an object counts as stalled.
constexpr Duration kFirstBackOff = std::chrono::milliseconds(100);
constexpr Duration kMaxBackOff = std::chrono::seconds(5);

// The error codes of transient failures. The statuses 408 and 429, and every 5xx except 501, are
// transient too.
constexpr auto kTransientCodes = std::to_array<std::string_view>(
    {"IDPCommunicationError", "IncompleteBody", "InternalError", "OperationAborted",
     "RequestTimeout", "ServiceUnavailable", "SlowDown", "Throttling"});

// Each thread has one handle, so that its requests reuse their connection.
const CurlHandle& ThreadHandle() {
  thread_local const CurlHandle handle(curl_easy_init());
  return handle;
}

// Returns the part of the URL before the path. The signature is not in that part.
std::string_view Origin(std::string_view url) {
  return url.substr(0, url.find_first_of("/?", url.find("://") + 3));
}

// libcurl has a file and a folder of CAs built in, and ignores OpenSSL's variables for them.
void SetTrustedCas(const HttpTransfer& transfer, const std::filesystem::path& ca) {
  if (!ca.empty()) return transfer.TrustOnly(ca);
  const std::string file = Environment("SSL_CERT_FILE");
  const std::string folder = Environment("SSL_CERT_DIR");
  if (!file.empty()) transfer.Set(CURLOPT_CAINFO, file.c_str());
  if (!folder.empty()) transfer.Set(CURLOPT_CAPATH, folder.c_str());
}

ErrorCode CodeFor(long status, const ErrorReply& error_reply) {
  if ((status >= 500 && status != 501) || status == 408 || status == 429 ||
      std::ranges::count(kTransientCodes, error_reply.code) > 0) {
    return ErrorCode::kUnreachable;
  }
  // A newly signed URL can fix these errors, so they are not kTurnedAway.
  const bool has_expired =
      error_reply.is_key_error() || error_reply.message == "Request has expired";
  const bool denied = status == 401 || status == 403;
  return denied && !has_expired ? ErrorCode::kTurnedAway : ErrorCode::kOther;
}

std::string Describe(long status, const ErrorReply& error_reply) {
  std::string text = fmt::format("it answers {}", status);
  if (!error_reply.code.empty()) text += ' ' + error_reply.code;
  if (!error_reply.message.empty()) text += fmt::format(" ({})", error_reply.message);
  if (!error_reply.region.empty())
    text += fmt::format("; the bucket's region is {}", error_reply.region);
  return text;
}

// Sends a request once.
class Attempt {
 public:
  // `delivered` counts the bytes that all attempts have given to the request's `on_data`.
  Attempt(const Request& request, uint64_t& delivered, std::stop_token stop)
      : request_(request), delivered_(delivered), stop_(std::move(stop)) {}

  // The thread's handle is free again when this returns. Getting new keys may need it.
  Result<Request::Response> Run(const std::string& url) {
    // An empty Expect header keeps libcurl from waiting for "100 Continue".
    const std::unique_ptr<curl_slist, Releaser<curl_slist_free_all>> headers(
        curl_slist_append(nullptr, "Expect:"));
    if (!request_.content_type.empty()) {
      curl_slist_append(headers.get(), ("Content-Type: " + request_.content_type).c_str());
    }
    HttpTransfer transfer(ThreadHandle(), url, [&](Bytes data) {
      received_ = Receive(transfer.status(), data);
      return received_.ok();
    });
    transfer.Set(CURLOPT_HTTPHEADER, headers.get());
    SetOptions(transfer);
    const CURLcode code = transfer.Perform();
    response_.etag = transfer.Header("ETag");
    response_.is_delete_marker = transfer.Header("x-amz-delete-marker") == "true";
    const std::string region = transfer.Header("x-amz-bucket-region");
    const long status = transfer.status();
    if (stop_.stop_requested())
      return Error{"it was not waited for any longer", ErrorCode::kUnreachable};
    FEDAGG_TRY(received_);
    // A store that refuses a request may close the connection before it has read the whole body.
    if (code == CURLE_OK || status >= 300) return CheckResponse(status, region);
    const bool is_permanent = code == CURLE_PEER_FAILED_VERIFICATION ||
                              code == CURLE_SSL_CACERT_BADFILE ||
                              code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT;
    return Error{transfer.ErrorText(code),
                 is_permanent ? ErrorCode::kTurnedAway : ErrorCode::kUnreachable};
  }

  // The service's reason for refusing the request, if it refused.
  const std::optional<ErrorReply>& error_reply() const { return error_reply_; }

 private:
  void SetOptions(const HttpTransfer& transfer) {
    transfer.Set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    transfer.Set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    transfer.Set(CURLOPT_LOW_SPEED_LIMIT,
                 request_.range || request_.method == "PUT" ? kMinBytesPerSecond : 1L);
    transfer.Set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    transfer.Set(CURLOPT_BUFFERSIZE, kBufferBytes);
    transfer.Set(CURLOPT_UPLOAD_BUFFERSIZE, kBufferBytes);
    transfer.Set(CURLOPT_NOPROGRESS, 0L);
    transfer.Set(CURLOPT_XFERINFOFUNCTION, OnProgress);
    transfer.Set(CURLOPT_XFERINFODATA, this);
    SetTrustedCas(transfer, request_.ca);
    if (const auto& range = request_.range) {
      transfer.Set(CURLOPT_RANGE,
                   fmt::format("{}-{}", range->begin + delivered_, range->end - 1).c_str());
    }
    if (request_.method != "PUT" && request_.method != "POST") return;
    transfer.Set(CURLOPT_UPLOAD, 1L);
    transfer.Set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(unsent_.size()));
    transfer.Set(CURLOPT_READFUNCTION, FillSendBuffer);
    transfer.Set(CURLOPT_READDATA, this);
  }

  // CompleteMultipartUpload can fail after the store has sent the status 200, so the body is
  // checked for an error too.
  Result<Request::Response> CheckResponse(long status, const std::string& region) {
    error_reply_ = ParseErrorReply(response_.body);
    if (status / 100 == 2 && !error_reply_) {
      if (!request_.range || MissingBytes() == 0) return std::move(response_);
      return Fail("the object is {} short", Pluralize(MissingBytes(), "byte"));
    }
    if (!error_reply_) error_reply_.emplace();
    if (IsRegion(region)) error_reply_->region = region;
    // Some stores name their region in every error. Only these statuses can mean that the request
    // was signed for the wrong region.
    if (status != 301 && status != 307 && status != 400) error_reply_->region.clear();
    return Error{Describe(status, *error_reply_), CodeFor(status, *error_reply_)};
  }

  uint64_t MissingBytes() const { return request_.range->end - request_.range->begin - delivered_; }

  Status Receive(long status, Bytes data) {
    if (!request_.range || status / 100 != 2) {
      response_.body += AsText(data);
      return response_.body.size() > kMaxReplyBytes ? Fail("its answer is endless") : Status();
    }
    if (data.size() > MissingBytes() || status != 206) return Fail("it does not keep to a range");
    delivered_ += data.size();
    return request_.on_data(data);
  }

  static size_t FillSendBuffer(char* buffer, size_t, size_t size, void* self) {
    Rope& unsent = static_cast<Attempt*>(self)->unsent_;
    size = std::min(size, unsent.size());
    unsent.Take(size).CopyTo(std::as_writable_bytes(std::span(buffer, size)));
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
  Rope unsent_{request_.body};
  Request::Response response_;
  std::optional<ErrorReply> error_reply_;
  Status received_;  // The result of the latest call of Receive.
};

// Repeats a request until it succeeds, or until another attempt cannot help.
class RetryLoop {
 public:
  RetryLoop(const Request& request, std::stop_token stop)
      : request_(request), stop_(std::move(stop)) {}

  Result<Request::Response> Run() {
    for (;;) {
      const uint64_t before = delivered_;
      Attempt attempt(request_, delivered_, stop_);
      Result<Request::Response> response = attempt.Run(url_);
      if (response.ok()) return response;
      if (delivered_ > before) failures_ = 0;
      if (response.error().code == ErrorCode::kUnreachable) {
        if (!BackOff()) return response;
      } else if (!attempt.error_reply() || !FEDAGG_TRY(SignAgain(*attempt.error_reply()))) {
        return response;
      }
    }
  }

  const std::string& url() const { return url_; }

 private:
  // BackOff and SignAgain return whether to make another attempt.

  bool BackOff() {
    const Duration time = std::min(kFirstBackOff * (1 << failures_), kMaxBackOff);
    return ++failures_ < kMaxAttempts && Sleep(Jittered(time), stop_).ok();
  }

  Result<bool> SignAgain(const ErrorReply& error_reply) {
    if (!request_.sign_again) return false;
    if (++signatures_ > kMaxSignatures) {
      if (!error_reply.is_key_error()) return false;
      return Error{fmt::format("it refuses even new keys ({})", error_reply.code),
                   ErrorCode::kTurnedAway};
    }
    const std::optional<std::string> url = FEDAGG_TRY(request_.sign_again(error_reply, stop_));
    if (url) url_ = *url;
    return url.has_value();
  }

  const Request& request_;
  const std::stop_token stop_;
  std::string url_ = request_.url;
  uint64_t delivered_ = 0;
  int failures_ = 0;  // The number of failures since any bytes were last delivered.
  int signatures_ = 1;
};

}  // namespace

Result<Request::Response> Request::Send(const std::stop_token& stop) const {
  RetryLoop retries(*this, stop);
  Result<Response> response = retries.Run();
  if (response.ok()) return response;
  return std::move(response).In(
      fmt::format("a {} to the {} at {} failed", method, service, Origin(retries.url())));
}

bool IsPrivate(std::string_view url) {
  return url.starts_with("https://") || IsUrlOfThisMachine(std::string(url));
}

}  // namespace fedagg::s3
