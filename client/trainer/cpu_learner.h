#pragma once

#include <vector>

#include "core/backend/learner.h"

namespace fedagg {

// Trains and tests the perceptron on the CPU. Its methods never fail.
class CpuLearner final : public Learner {
 public:
  std::string Describe() const override { return "the CPU"; }
  Result<Score> Train(Weights weights, const Examples& examples, size_t batch_size,
                      float learning_rate) override;
  Result<Score> Test(ConstWeights weights, const Examples& examples) override;

 private:
  void Forward(ConstWeights weights, const Examples& batch, Score& score);
  void Backward(Weights weights, size_t count, float step);

  // Each of these has one row for each example of the last batch.
  std::vector<float> inputs_;
  std::vector<float> hidden_;
  std::vector<float> output_gradient_;
  std::vector<float> hidden_gradient_;
};

}  // namespace fedagg
