#pragma once

#include <optional>
#include <string>
#include <string_view>

// X25519 and HKDF. A private key is any kKeyBytes bytes.
namespace fedagg::crypto {

std::string PublicKeyOf(std::string_view private_key);

// Returns the key that both sides get from their own private key and the other's public key. Each
// `purpose` gives an unrelated key. Returns nothing if `public_key` is not a usable key.
std::optional<std::string> AgreeOnKey(std::string_view private_key, std::string_view public_key,
                                      std::string_view purpose);

// Whether AgreeOnKey accepts this key.
bool IsUsablePublicKey(std::string_view public_key);

}  // namespace fedagg::crypto
