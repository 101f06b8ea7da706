#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "core/crypto/secret_random.h"

namespace fedagg {

// One draw of noise for all the columns of a model. It comes from AES-256 under a fresh key, which
// exists only in this object. Any thread may use it.
class GaussianNoise {
 public:
  explicit GaussianNoise(double deviation) : deviation_(deviation) {}

  // Adds the noise of the columns from `first` on. Each column must get its noise only once.
  //
  // The gaps between floats could show which value is beneath the noise. So each result is rounded
  // to a grid of about a millionth of the deviation, which is far coarser than those gaps.
  void AddTo(uint64_t first, std::span<double> values) const;

 private:
  double deviation_;
  std::string key_ = crypto::RandomKey();
};

}  // namespace fedagg
