#pragma once

#include <cmath>
#include <cstddef>

#include "core/backend/host_device.h"

// The reference trainer's model: 784 inputs, 64 ReLU units and 10 classes, with a softmax
// cross-entropy loss. Both the host compiler and nvcc compile this header.
namespace fedagg {

inline constexpr size_t kImageSide = 28;
inline constexpr size_t kPixels = kImageSide * kImageSide;
inline constexpr size_t kClasses = 10;

// The model's result for one example.
struct Prediction {
  float loss;
  bool correct;
};

namespace perceptron {

inline constexpr size_t kHidden = 64;
inline constexpr float kPixelScale = 1.0F / 255;

// The position of a layer in the weights. A row-major matrix of inputs by outputs starts at index
// `matrix`, and the biases follow it.
struct Layer {
  size_t inputs;
  size_t outputs;
  size_t matrix;

  constexpr size_t biases() const { return matrix + inputs * outputs; }
  constexpr size_t end() const { return biases() + outputs; }
};

inline constexpr Layer kFirst{kPixels, kHidden, 0};
inline constexpr Layer kSecond{kHidden, kClasses, kFirst.end()};
inline constexpr size_t kWeights = kSecond.end();

// Scores one example's logits, and replaces them with the gradient of its loss.
FEDAGG_HOST_DEVICE inline Prediction CrossEntropy(float* logits, size_t label) {
  size_t best = 0;
  for (size_t k = 1; k < kClasses; ++k) {
    if (logits[k] > logits[best]) best = k;
  }
  const float top = logits[best];
  const float margin = top - logits[label];
  float total = 0;
  for (size_t k = 0; k < kClasses; ++k) total += logits[k] = std::exp(logits[k] - top);
  for (size_t k = 0; k < kClasses; ++k) logits[k] /= total;
  logits[label] -= 1;
  return {margin + std::log(total), best == label};
}

}  // namespace perceptron
}  // namespace fedagg
