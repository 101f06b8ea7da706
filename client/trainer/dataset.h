#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "core/backend/perceptron.h"
#include "core/base/result.h"

namespace fedagg {

// A part of a data set: the examples for which position % count == index.
struct Shard {
  size_t index = 0;
  size_t count = 1;

  // Parses "I/N". N/N means the same as 0/N, so shards may be numbered from 0 or from 1.
  static Result<Shard> Parse(std::string_view text);
};

// Labelled images, read from Fashion-MNIST's IDX files. The files may be gzipped.
struct Dataset {
  // Loads the shard's examples, and fails if there are none. `split` is "train" or "t10k".
  static Result<Dataset> Load(const std::filesystem::path& folder, std::string_view split,
                              Shard shard);

  size_t size() const { return labels.size(); }

  std::vector<uint8_t> pixels;
  std::vector<uint8_t> labels;
};

}  // namespace fedagg
