#include "core/net/http_transfer.h"

#include <span>
#include <utility>

#include "core/base/check.h"
#include "core/net/url.h"

namespace fedagg {
namespace {

constexpr long kConnectSeconds = 10;

}  // namespace

HttpTransfer::HttpTransfer(const CurlHandle& handle, const std::string& url, BodyHandler on_body)
    : curl_(handle.get()), on_body_(std::move(on_body)) {
  FEDAGG_CHECK(curl_ != nullptr);
  Set(CURLOPT_URL, url.c_str());
  Set(CURLOPT_PROTOCOLS_STR, "http,https");
  // Without this option, libcurl makes the whole process ignore SIGPIPE during each call. That is
  // not needed, because libcurl sends with MSG_NOSIGNAL.
  Set(CURLOPT_NOSIGNAL, 1L);
  Set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  Set(CURLOPT_ERRORBUFFER, error_text_.data());
  Set(CURLOPT_WRITEFUNCTION, OnBody);
  Set(CURLOPT_WRITEDATA, this);
  // A secret may go to this machine without TLS, so such a request must not leave through a proxy.
  if (IsUrlOfThisMachine(url)) Set(CURLOPT_NOPROXY, "*");
}

HttpTransfer::~HttpTransfer() {
  curl_easy_reset(curl_);
  Set(CURLOPT_NOSIGNAL, 1L);  // curl_easy_cleanup reads this option too.
}

// NOLINTNEXTLINE(readability-make-member-function-const): libcurl writes to error_text_.
CURLcode HttpTransfer::Perform() { return curl_easy_perform(curl_); }

long HttpTransfer::status() const {
  long code = 0;
  curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &code);
  return code;
}

std::string HttpTransfer::Header(const char* name) const {
  curl_header* header = nullptr;
  const CURLHcode code = curl_easy_header(curl_, name, 0, CURLH_HEADER, -1, &header);
  return code == CURLHE_OK ? header->value : "";
}

std::string HttpTransfer::ErrorText(CURLcode code) const {
  return error_text_.front() != 0 ? error_text_.data() : curl_easy_strerror(code);
}

size_t HttpTransfer::OnBody(char* data, size_t, size_t size, void* self) {
  const Bytes piece = std::as_bytes(std::span(data, size));
  return static_cast<HttpTransfer*>(self)->on_body_(piece) ? size : 0;
}

}  // namespace fedagg
