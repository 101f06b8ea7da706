#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/backend/perceptron.h"
#include "core/base/result.h"

// The interface to the reference trainer's arithmetic. The CPU implements it, and so does a CUDA
// module.
namespace fedagg {

// Some images of kPixels bytes, and a label for each.
struct Examples {
  std::span<const uint8_t> pixels;
  std::span<const uint8_t> labels;
  std::span<const size_t> order;  // The indices of the examples to use. It must not be empty.
};

// Totals over a set of examples.
struct Score {
  double loss = 0;
  double squared_loss = 0;
  size_t correct = 0;

  void Add(Prediction prediction) {
    loss += prediction.loss;
    squared_loss += static_cast<double>(prediction.loss) * prediction.loss;
    correct += prediction.correct ? 1 : 0;
  }
};

using Weights = std::span<float, perceptron::kWeights>;
using ConstWeights = std::span<const float, perceptron::kWeights>;

// Trains and tests the model of perceptron.h on one device.
class Learner {
 public:
  virtual ~Learner() = default;

  virtual std::string Describe() const = 0;
  virtual std::optional<int> gpu_index() const { return std::nullopt; }

  // For each batch in turn, scores the batch and then takes a gradient descent step on its mean
  // loss. After an error, `weights` are unchanged.
  virtual Result<Score> Train(Weights weights, const Examples& examples, size_t batch_size,
                              float learning_rate) = 0;

  virtual Result<Score> Test(ConstWeights weights, const Examples& examples) = 0;
};

// What a learner module gives to the loader.
struct LearnerModule {
  const char* version;
  Result<std::unique_ptr<Learner>> (*open)(int device);
};

// Increase the number after the slash with any change to the code in this file or in perceptron.h.
inline constexpr const char* kLearnerModuleVersion = FEDAGG_VERSION "/1";

}  // namespace fedagg

// The one symbol that such a module exports.
extern "C" __attribute__((visibility("default"))) const fedagg::LearnerModule*
FedaggLearnerModule();
