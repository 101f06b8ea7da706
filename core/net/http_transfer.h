#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include <curl/curl.h>

#include "core/base/releaser.h"
#include "core/base/rope.h"

namespace fedagg {

// A handle keeps its connections open from one transfer to the next.
using CurlHandle = std::unique_ptr<CURL, Releaser<curl_easy_cleanup>>;

// One HTTP or HTTPS request and its response, with the libcurl options that every request needs. It
// uses no proxy for this machine, and neither raises a signal nor changes how one is handled.
class HttpTransfer {
 public:
  // Receives the response's body piece by piece. Returning false ends the transfer with an error.
  using BodyHandler = std::function<bool(Bytes)>;

  // `handle` must outlive the transfer, and can serve only one transfer at a time.
  HttpTransfer(const CurlHandle& handle, const std::string& url, BodyHandler on_body);
  HttpTransfer(const HttpTransfer&) = delete;
  HttpTransfer& operator=(const HttpTransfer&) = delete;

  // Clears the handle's options, which may point to objects that are about to be destroyed.
  ~HttpTransfer();

  void Set(CURLoption option, auto value) const { curl_easy_setopt(curl_, option, value); }

  // Trusts only the CA in this file. Without the second option, libcurl would still trust the CAs
  // in the system's folder.
  void TrustOnly(const std::filesystem::path& ca) const {
    Set(CURLOPT_CAINFO, ca.c_str());
    Set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }

  // Sends the request, and blocks until the whole response has come.
  CURLcode Perform();

  // The response's HTTP status, or 0 if none has come. The body handler may call this.
  long status() const;

  // The value of a header of the response. It is empty if there is no such header.
  std::string Header(const char* name) const;

  // libcurl's message for the failure that Perform returned.
  std::string ErrorText(CURLcode code) const;

 private:
  static size_t OnBody(char* data, size_t, size_t size, void* self);

  CURL* const curl_;
  const BodyHandler on_body_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
};

}  // namespace fedagg
