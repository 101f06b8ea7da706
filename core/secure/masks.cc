#include "core/secure/masks.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "core/crypto/cipher.h"
#include "core/crypto/hash.h"
#include "core/crypto/key_agreement.h"

namespace fedagg::secure {

// All masks are applied to one tile before the next, so that the words stay in the cache.
void ApplyMasks(std::span<const Mask> masks, std::span<uint32_t> words) {
  std::vector<crypto::KeyStream> streams;
  streams.reserve(masks.size());
  for (const Mask& mask : masks) streams.emplace_back(mask.key);
  std::array<uint32_t, 2048> random;
  for (size_t first = 0; first < words.size(); first += random.size()) {
    const std::span tile = words.subspan(first, std::min(random.size(), words.size() - first));
    for (size_t i = 0; i < masks.size(); ++i) {
      streams[i].Next(std::as_writable_bytes(std::span(random).first(tile.size())));
      if (masks[i].subtracts) {
        std::transform(tile.begin(), tile.end(), random.begin(), tile.begin(), std::minus());
      } else {
        std::transform(tile.begin(), tile.end(), random.begin(), tile.begin(), std::plus());
      }
    }
  }
}

std::string HashOf(const Model& model) {
  crypto::Hasher hasher;
  for (size_t i = 0; const auto& [name, type] : model.schema().tensors()) {
    hasher.Add(fmt::format("{} {} {}\n", name.size(), name, type.ToString()));
    hasher.Add(AsText(model.tensor(i++)));
  }
  return hasher.Finish();
}

std::string ContextOf(std::string_view model_hash, const FitTerms& fit, const GroupTerms& group) {
  std::string summed;
  for (const bool flag : fit.summed) summed += flag ? '1' : '0';
  const auto bits = [](double number) { return std::bit_cast<uint64_t>(number); };
  return crypto::Sha256(fmt::format(
      "{} {} {} {} {} {} {}", model_hash, summed, bits(fit.clip.value_or(0)), group.size,
      fmt::join(group.ranges, ","), bits(group.max_weight.value_or(0)), bits(group.total_weight)));
}

Result<Mask> PairMask(Member member, std::string_view private_key, Member neighbour,
                      std::string_view public_key, std::string_view context) {
  const auto key =
      crypto::AgreeOnKey(private_key, public_key, fmt::format("fedagg mask {}", context));
  if (!key) return Fail("the key of member {} is not usable", neighbour);
  return Mask{*key, member > neighbour};
}

}  // namespace fedagg::secure
