#pragma once

#include <cstddef>
#include <valarray>
#include <vector>

#include "core/base/rope.h"
#include "core/math/random.h"
#include "core/tensor/dtype.h"

namespace fedagg {

// A short summary of a long vector. Sketches are linear: the sketch of a weighted sum of vectors is
// the same weighted sum of their sketches.
using Sketch = std::valarray<double>;

// Makes count sketches, from which the distance between two vectors can be estimated when the
// vectors themselves are gone. Each value of a vector gets a random sign, and is added to one of
// kMaxSize sums.
//
// For vectors of up to kMaxSize values the estimate is exact. For longer vectors, the standard
// deviation of an estimated squared distance is under 2% of the true value.
class Sketcher {
 public:
  static constexpr size_t kMaxSize = 8192;

  // `columns` is the length of the vectors. A client that can predict `random` can choose an update
  // whose distance is estimated wrongly.
  Sketcher(size_t columns, Random random);

  // Returns the sketch of the zero vector.
  Sketch Zero() const { return Sketch(size_); }

  // Adds a part of the vector `values` - `origin` to its sketch. Both hold floats, and start at
  // column `first`. Subtracting first keeps a huge constant, such as a mask, from hiding the other
  // values in its sum.
  void Add(DType dtype, Bytes values, Bytes origin, size_t first, Sketch& sketch) const;

  // Estimates the squared distance between two vectors. Returns +Inf if float64 overflows.
  static double SquaredDistance(const Sketch& a, const Sketch& b);

 private:
  size_t size_;
  Random random_;
  // Each kMaxSize columns take their signs from a random offset in a random half of this table. The
  // second half is the negation of the first.
  std::vector<float> signs_;
};

}  // namespace fedagg
