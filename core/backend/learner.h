#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/backend/perceptron.h"
#include "core/base/result.h"

// The reference trainer's arithmetic, which the CPU does, or a module on a GPU.
namespace fedagg {

// Some images of kPixels bytes, and a label for each.
struct Examples {
  std::span<const uint8_t> pixels;
  std::span<const uint8_t> labels;
  std::span<const size_t> order;  // Which of them to take. At least one.
};

// Summed over some examples.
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

class Learner {
 public:
  virtual ~Learner() = default;

  virtual std::string Describe() const = 0;
  virtual std::optional<int> gpu_index() const { return std::nullopt; }

  // A step of gradient descent on the mean loss of each batch in turn, which is scored before its
  // step. After an error `weights` are as they were.
  virtual Result<Score> Train(Weights weights, const Examples& examples, size_t batch_size,
                              float learning_rate) = 0;

  virtual Result<Score> Test(ConstWeights weights, const Examples& examples) = 0;
};

struct LearnerModule {
  const char* version;
  Result<std::unique_ptr<Learner>> (*open)(int device);
};

// The number after the slash rises with any change to this file or to perceptron.h.
inline constexpr const char* kLearnerModuleVersion = FEDAGG_VERSION "/1";

}  // namespace fedagg

// The one symbol that such a module exports.
extern "C" __attribute__((visibility("default"))) const fedagg::LearnerModule*
FedaggLearnerModule();
