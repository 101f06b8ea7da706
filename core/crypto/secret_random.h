#pragma once

#include <string>

// Randomness from the system's cryptographic generator. No seed affects it, so it suits secrets.
namespace fedagg::crypto {

// The size of every key and seed in this folder.
inline constexpr size_t kKeyBytes = 32;

std::string RandomBytes(size_t count);
inline std::string RandomKey() { return RandomBytes(kKeyBytes); }

// A key as hexadecimal text.
std::string RandomToken();

// Returns true with this probability, rounded down to a multiple of 2^-53.
bool FlipCoin(double probability);

}  // namespace fedagg::crypto
