#include "core/crypto/secret_random.h"

#include <openssl/rand.h>

#include <cstdint>
#include <cstring>

#include "core/base/check.h"
#include "core/crypto/openssl.h"
#include "core/text/text.h"

namespace fedagg::crypto {

std::string RandomBytes(size_t count) {
  std::string bytes(count, '\0');
  FEDAGG_CHECK(RAND_bytes(Out(bytes), IntSize(bytes)) == 1);
  return bytes;
}

std::string RandomToken() { return Hex(RandomKey()); }

bool FlipCoin(double probability) {
  uint64_t bits = 0;
  std::memcpy(&bits, RandomBytes(sizeof(bits)).data(), sizeof(bits));
  return static_cast<double>((bits >> 11) + 1) * 0x1p-53 <= probability;
}

}  // namespace fedagg::crypto
