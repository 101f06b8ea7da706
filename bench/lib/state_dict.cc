#include "bench/lib/state_dict.h"

#include <string>
#include <utility>

namespace fedagg::bench {
namespace {

using Sizes = std::vector<std::pair<std::string, size_t>>;

Sizes ResNet18() {
  Sizes sizes;
  const auto add_convolution = [&](size_t in, size_t out, size_t side) {
    const size_t layer = sizes.size() / 5;
    sizes.emplace_back(fmt::format("conv{}.weight", layer), in * out * side * side);
    for (const char* vector : {"weight", "bias", "running_mean", "running_var"}) {
      sizes.emplace_back(fmt::format("bn{}.{}", layer, vector), out);
    }
  };
  add_convolution(3, 64, 7);
  for (size_t in = 64, out = 64; out <= 512; in = out, out *= 2) {
    add_convolution(in, out, 3);
    if (in != out) add_convolution(in, out, 1);
    for (int more = 0; more < 3; ++more) add_convolution(out, out, 3);
  }
  sizes.emplace_back("fc.weight", 512 * 1000);
  sizes.emplace_back("fc.bias", 1000);
  return sizes;
}

}  // namespace

Result<StateDict> StateDict::Make(DType dtype, size_t values) {
  constexpr size_t kStep = 8;  // Aligns each tensor to 16 bytes, as a framework would.
  const Sizes sizes = ResNet18();
  size_t total = 0;
  for (const auto& [name, size] : sizes) total += size;
  std::vector<TensorSpec> tensors;
  size_t left = values;
  for (const auto& [name, size] : sizes) {
    const bool is_last = tensors.size() + 1 == sizes.size();
    const size_t share = is_last ? left : size * values / total / kStep * kStep;
    tensors.push_back({name, {dtype, {share}}});
    left -= share;
  }
  return StateDict(FEDAGG_TRY(Schema::Make(std::move(tensors))));
}

RawRound StateDict::Cut(const RawRound& whole) const {
  RawRound round{.schema = *schema_, .updates = whole.updates};
  for (RawUpdate& update : round.updates) update.tensors = Cut(update.tensors.front());
  if (!whole.reference.empty()) round.reference = Cut(whole.reference.front());
  return round;
}

}  // namespace fedagg::bench
