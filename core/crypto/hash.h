#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "core/base/result.h"

struct evp_md_ctx_st;  // NOLINT(readability-identifier-naming): OpenSSL's.

// SHA-256. Every hash here is 64 hexadecimal digits.
namespace fedagg::crypto {

// Hashes bytes that come in pieces.
class Hasher {
 public:
  Hasher();

  Hasher& Add(std::string_view bytes);

  // No call may follow.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> state_;
};

inline std::string Sha256(std::string_view bytes) { return Hasher().Add(bytes).Finish(); }

inline std::string Sha256(std::string_view first, std::string_view rest) {
  return Hasher().Add(first).Add(rest).Finish();
}

// Reads the file in small pieces, so it may be larger than memory.
Result<std::string> Sha256OfFile(const std::filesystem::path& path);

}  // namespace fedagg::crypto
