#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/net/s3/replies.h"

namespace fedagg::s3 {

// The bytes from `begin` up to, but not including, `end`.
struct Range {
  uint64_t begin;
  uint64_t end;
};

// One request to a signed URL. No error message contains the URL's path or signature.
struct Request {
  struct Response {
    std::string body;  // Empty if the body went to `on_data`.
    std::string etag;
    bool is_delete_marker = false;  // True if a DELETE only hid the object, and left its versions.
  };

  // Sends the request. After an error that S3 documents as transient, it retries for about 15 s.
  //
  // The error's code is kUnreachable if those retries fail, or if a stop is requested. It is
  // kTurnedAway if the store denies access, or if the store's certificate or URL is unacceptable.
  // An expired URL gives kOther, because its signer can make a new URL.
  Result<Response> Send(const std::stop_token& stop) const;

  std::string method;
  std::string url;
  std::filesystem::path ca;  // The only CA to trust. If empty, the system's CAs are trusted.
  std::vector<Bytes> body;
  std::string content_type;
  std::string service = "store";  // What messages call the server.
  // Receives the number of bytes sent so far. A retry starts the count again.
  std::function<void(uint64_t)> on_sent;

  // Set both of these, or neither. `on_data` receives each byte of the range once and in order,
  // even if the request is retried.
  std::optional<Range> range;
  std::function<Status(Bytes)> on_data;

  // Set only if this process signed the URL. After an error reply, it returns a new URL that the
  // store may accept, or nothing if a new signature cannot help.
  std::function<Result<std::optional<std::string>>(const ErrorReply&, const std::stop_token&)>
      sign_again;
};

// Whether a request to this URL uses TLS or stays on this machine.
bool IsPrivate(std::string_view url);

}  // namespace fedagg::s3
