#include "client/trainer/cpu_learner.h"

#include <algorithm>

#include "client/trainer/matrix.h"

namespace fedagg {
namespace {

using perceptron::kFirst;
using perceptron::kHidden;
using perceptron::kSecond;
using perceptron::Layer;

constexpr size_t kTestBatch = 256;

template <typename Step>
void ForEachBatch(const Examples& examples, size_t batch_size, Step step) {
  for (std::span<const size_t> rest = examples.order; !rest.empty();) {
    const size_t count = std::min(batch_size, rest.size());
    step(Examples{examples.pixels, examples.labels, rest.first(count)});
    rest = rest.subspan(count);
  }
}

// Computes out = in * matrix + biases.
void Affine(const std::vector<float>& in, Layer layer, ConstWeights weights,
            std::vector<float>& out) {
  const size_t count = in.size() / layer.inputs;
  const auto biases = weights.subspan(layer.biases(), layer.outputs);
  out.clear();
  for (size_t row = 0; row < count; ++row) out.insert(out.end(), biases.begin(), biases.end());
  MultiplyAdd(1, {in.data(), count, layer.inputs},
              {&weights[layer.matrix], layer.inputs, layer.outputs}, out.data());
}

void UpdateLayer(float step, const std::vector<float>& in, MatrixView gradient, Layer layer,
                 Weights weights) {
  MultiplyAdd(-step, MatrixView{in.data(), gradient.rows, layer.inputs}.Transposed(), gradient,
              &weights[layer.matrix]);
  for (size_t row = 0; row < gradient.rows; ++row) {
    for (size_t unit = 0; unit < layer.outputs; ++unit) {
      weights[layer.biases() + unit] -= step * gradient(row, unit);
    }
  }
}

}  // namespace

Result<Score> CpuLearner::Train(Weights weights, const Examples& examples, size_t batch_size,
                                float learning_rate) {
  Score score;
  ForEachBatch(examples, batch_size, [&](const Examples& batch) {
    Forward(weights, batch, score);
    Backward(weights, batch.order.size(), learning_rate / static_cast<float>(batch.order.size()));
  });
  return score;
}

Result<Score> CpuLearner::Test(ConstWeights weights, const Examples& examples) {
  Score score;
  ForEachBatch(examples, kTestBatch,
               [&](const Examples& batch) { Forward(weights, batch, score); });
  return score;
}

void CpuLearner::Forward(ConstWeights weights, const Examples& batch, Score& score) {
  const size_t count = batch.order.size();
  inputs_.resize(count * kPixels);
  for (size_t row = 0; row < count; ++row) {
    std::ranges::transform(
        batch.pixels.subspan(batch.order[row] * kPixels, kPixels), &inputs_[row * kPixels],
        [](uint8_t pixel) { return static_cast<float>(pixel) * perceptron::kPixelScale; });
  }
  Affine(inputs_, kFirst, weights, hidden_);
  for (float& unit : hidden_) unit = std::max(unit, 0.0F);
  Affine(hidden_, kSecond, weights, output_gradient_);
  for (size_t row = 0; row < count; ++row) {
    score.Add(perceptron::CrossEntropy(&output_gradient_[row * kClasses],
                                       batch.labels[batch.order[row]]));
  }
}

void CpuLearner::Backward(Weights weights, size_t count, float step) {
  const MatrixView output_gradient{output_gradient_.data(), count, kClasses};
  const MatrixView output_matrix{&weights[kSecond.matrix], kHidden, kClasses};
  hidden_gradient_.assign(count * kHidden, 0);
  for (size_t i = 0; i < hidden_.size(); ++i) {
    if (hidden_[i] <= 0) continue;
    for (size_t k = 0; k < kClasses; ++k) {
      hidden_gradient_[i] += output_gradient(i / kHidden, k) * output_matrix(i % kHidden, k);
    }
  }
  UpdateLayer(step, hidden_, output_gradient, kSecond, weights);
  UpdateLayer(step, inputs_, {hidden_gradient_.data(), count, kHidden}, kFirst, weights);
}

}  // namespace fedagg
