#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "core/base/result.h"
#include "core/base/rope.h"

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
  };

  // Tries again, for some 15 s, after the errors that S3 documents as passing; the code is then
  // kUnreachable. It is kTurnedAway if the store will not have us, or we will not have it.
  Result<Response> Send(const std::stop_token& stop) const;

  std::string method;
  std::string url;
  std::filesystem::path ca;  // Empty for the system's.
  std::vector<Bytes> body;
  std::function<void(uint64_t)> on_sent;  // With the count so far, which a retry sets back.

  // These two go together. Each byte is given once and in order, however many tries that takes.
  std::optional<Range> range;
  std::function<Status(Bytes)> on_data;
};

// Whether what is sent there has TLS, or stays on this machine.
bool IsPrivate(std::string_view url);

// The text of each such element, in S3's XML.
std::vector<std::string> Elements(std::string_view xml, std::string_view name);

}  // namespace fedagg::s3
