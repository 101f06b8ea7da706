#pragma once

#include <span>
#include <vector>

#include "client/trainer/dataset.h"
#include "core/tensor/model.h"

namespace fedagg {

// Summed over some examples.
struct Score {
  double loss = 0;
  size_t correct = 0;

  void operator+=(const Score& other) {
    loss += other.loss;
    correct += other.correct;
  }
};

// A perceptron of 784 inputs, 64 rectified units and 10 classes, under softmax cross-entropy. Its
// tensors are float32: the hidden weights (784, 64) and biases, then the output's (64, 10) and
// theirs.
class Mlp {
 public:
  // The same on every machine.
  static Result<Mlp> Untrained();
  // Fails for a model of any other shape.
  static Result<Mlp> CopyOf(const Model& model);

  Score Test(const Dataset& data, std::span<const size_t> examples);

  // One step of gradient descent on the mean loss. Returns the score from before the step.
  Score Train(const Dataset& data, std::span<const size_t> examples, float learning_rate);

  std::span<float> parameters();
  Model TakeModel() && { return std::move(model_); }

 private:
  explicit Mlp(Model model) : model_(std::move(model)) {}

  float* Tensor(size_t index);

  Model model_;
  // One row per example of the last batch.
  std::vector<float> inputs_;
  std::vector<float> hidden_;
  std::vector<float> output_gradient_;
  std::vector<float> hidden_gradient_;
};

}  // namespace fedagg
