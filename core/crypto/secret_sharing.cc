#include "core/crypto/secret_sharing.h"

#include <openssl/bn.h>

#include <algorithm>
#include <vector>

#include "core/base/check.h"
#include "core/crypto/openssl.h"
#include "core/crypto/secret_random.h"

namespace fedagg::crypto {
namespace {

using Number = Owned<BIGNUM, BN_clear_free>;
using Scratch = Owned<BN_CTX, BN_CTX_free>;

Number NumberOf(std::string_view big_endian) {
  Number number(BN_bin2bn(In(big_endian), IntSize(big_endian), nullptr));
  FEDAGG_CHECK(number != nullptr);
  return number;
}

Number Zero() { return NumberOf(""); }
Number One() { return NumberOf("\1"); }

// Returns nothing if the number needs more than `size` bytes.
std::optional<std::string> BytesOf(const Number& number, size_t size) {
  std::string bytes(size, '\0');
  if (BN_bn2binpad(number.get(), Out(bytes), IntSize(bytes)) < 0) return std::nullopt;
  return bytes;
}

}  // namespace

Shares SplitSecret(std::string_view secret, std::span<const uint32_t> holders, size_t threshold) {
  FEDAGG_CHECK(secret.size() == kKeyBytes && threshold > 0);
  const BIGNUM* const prime = BN_get0_nist_prime_384();
  const Scratch scratch(BN_CTX_new());
  std::vector<Number> coefficients;  // The highest power is first.
  while (coefficients.size() + 1 < threshold) {
    FEDAGG_CHECK(BN_priv_rand_range(coefficients.emplace_back(Zero()).get(), prime));
  }
  coefficients.push_back(NumberOf(secret));

  Shares shares;
  for (const uint32_t holder : holders) {
    const Number value = Zero();
    for (const Number& coefficient : coefficients) {
      FEDAGG_CHECK(BN_mul_word(value.get(), uint64_t{holder} + 1) &&
                   BN_add(value.get(), value.get(), coefficient.get()));
    }
    FEDAGG_CHECK(BN_nnmod(value.get(), value.get(), prime, scratch.get()));
    shares[holder] = BytesOf(value, kShareBytes).value_or("");
  }
  return shares;
}

// This is Lagrange's formula at zero. The sum is kept as a fraction, so that it needs one inverse.
std::optional<std::string> RecoverSecret(const Shares& shares, size_t threshold) {
  if (shares.size() < threshold) return std::nullopt;
  const auto end = std::next(shares.begin(), static_cast<ptrdiff_t>(threshold));
  const BIGNUM* const prime = BN_get0_nist_prime_384();
  const Scratch scratch(BN_CTX_new());
  const auto multiply = [&](const Number& number, const Number& factor) {
    FEDAGG_CHECK(BN_mod_mul(number.get(), number.get(), factor.get(), prime, scratch.get()));
  };
  const Number numerator = Zero();
  const Number denominator = One();
  for (auto share = shares.begin(); share != end; ++share) {
    const Number above = NumberOf(share->second);
    const Number below = One();
    bool is_negative = false;
    for (auto other = shares.begin(); other != end; ++other) {
      if (other == share) continue;
      const auto [low, high] = std::minmax(other->first, share->first);
      FEDAGG_CHECK(BN_mul_word(above.get(), uint64_t{other->first} + 1) &&
                   BN_mul_word(below.get(), high - low));
      is_negative ^= other->first < share->first;
    }
    BN_set_negative(above.get(), is_negative);
    multiply(above, denominator);
    multiply(numerator, below);
    multiply(denominator, below);
    FEDAGG_CHECK(BN_add(numerator.get(), numerator.get(), above.get()));
  }
  const Number inverse(BN_mod_inverse(nullptr, denominator.get(), prime, scratch.get()));
  FEDAGG_CHECK(inverse != nullptr);
  multiply(numerator, inverse);
  return BytesOf(numerator, kKeyBytes);
}

}  // namespace fedagg::crypto
