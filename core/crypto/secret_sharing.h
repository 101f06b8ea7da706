#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

// Shamir's secret sharing, modulo the prime of the curve P-384. A secret has kKeyBytes bytes.
namespace fedagg::crypto {

inline constexpr size_t kShareBytes = 48;

// Shares by the number of their holder. The share of holder i is the polynomial's value at i + 1.
using Shares = std::map<uint32_t, std::string>;

// Any `threshold` of the shares give the secret, and fewer say nothing about it.
Shares SplitSecret(std::string_view secret, std::span<const uint32_t> holders, size_t threshold);

// Uses the first `threshold` shares. Returns nothing if there are too few. Wrong shares give
// nothing or a wrong secret, so the caller must check the result.
std::optional<std::string> RecoverSecret(const Shares& shares, size_t threshold);

}  // namespace fedagg::crypto
