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

struct Range {
  uint64_t begin;
  uint64_t end;
};

// One request to a signed URL. No error holds that URL.
struct Request {
  struct Response {
    std::string body;  // Unless it went to `on_data`.
    std::string etag;
    bool is_delete_marker = false;  // A DELETE has only hidden the object, whose versions stay.
  };

  // Tries again, for some 15 s, after the errors that S3 documents as passing; the code is then
  // kUnreachable, as it is after a stop. It is kTurnedAway if the store will not have us, or we
  // will not have it. A link that has expired is neither, as its signer can give another.
  Result<Response> Send(const std::stop_token& stop) const;

  std::string method;
  std::string url;
  std::filesystem::path ca;  // The only CA to trust. Empty for the system's.
  std::vector<Bytes> body;
  std::string content_type;
  std::string service = "store";          // For messages.
  std::function<void(uint64_t)> on_sent;  // With the count so far, which a retry sets back.

  // These two go together. Each byte is given once and in order, however many tries that takes.
  std::optional<Range> range;
  std::function<Status(Bytes)> on_data;

  // Set if we signed the URL ourselves. It gives a URL that the store may accept instead, if any.
  std::function<Result<std::optional<std::string>>(const ErrorReply&, const std::stop_token&)>
      sign_again;
};

// Whether what is sent there has TLS, or stays on this machine.
bool IsPrivate(std::string_view url);

}  // namespace fedagg::s3
