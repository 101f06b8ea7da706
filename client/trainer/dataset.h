#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "core/backend/perceptron.h"
#include "core/base/result.h"

namespace fedagg {

// The examples whose position leaves `index` when divided by `count`.
struct Shard {
  size_t index = 0;
  size_t count = 1;

  // "I/N". Since N/N is 0/N, shards may be numbered from 0 or from 1.
  static Result<Shard> Parse(std::string_view text);
};

// Labelled images in the IDX files of Fashion-MNIST, gzipped or not.
struct Dataset {
  // `split` is "train" or "t10k". Only the shard's examples are kept, and there must be one.
  static Result<Dataset> Load(const std::filesystem::path& folder, std::string_view split,
                              Shard shard);

  size_t size() const { return labels.size(); }

  std::vector<uint8_t> pixels;
  std::vector<uint8_t> labels;
};

}  // namespace fedagg
