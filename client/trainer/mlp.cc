#include "client/trainer/mlp.h"

#include <algorithm>
#include <cmath>

#include "client/trainer/matrix.h"
#include "core/base/random.h"

namespace fedagg {
namespace {

constexpr size_t kHidden = 64;

enum TensorIndex { kHiddenWeights, kHiddenBiases, kOutputWeights, kOutputBiases };

Result<Model> Allocate() {
  return Model::Allocate(*Schema::Make({{"0", {DType::kF32, {kPixels, kHidden}}},
                                        {"1", {DType::kF32, {kHidden}}},
                                        {"2", {DType::kF32, {kHidden, kClasses}}},
                                        {"3", {DType::kF32, {kClasses}}}}));
}

// out = in * weights + biases.
void Affine(MatrixView in, MatrixView weights, const float* biases, std::vector<float>& out) {
  out.clear();
  for (size_t row = 0; row < in.rows; ++row) {
    out.insert(out.end(), biases, biases + weights.columns);
  }
  MultiplyAdd(1, in, weights, out.data());
}

void Descend(float step, MatrixView in, MatrixView gradient, float* weights, float* biases) {
  MultiplyAdd(-step, in.Transposed(), gradient, weights);
  for (size_t row = 0; row < gradient.rows; ++row) {
    for (size_t unit = 0; unit < gradient.columns; ++unit) {
      biases[unit] -= step * gradient(row, unit);
    }
  }
}

// Scores one example's logits, and replaces them with the gradient of its loss.
Score CrossEntropy(std::span<float> logits, size_t label) {
  const auto best = std::ranges::max_element(logits);
  const float top = *best;
  const bool correct = best == logits.begin() + static_cast<ptrdiff_t>(label);
  const double margin = top - logits[label];
  float total = 0;
  for (float& value : logits) total += value = std::exp(value - top);
  for (float& value : logits) value /= total;
  logits[label] -= 1;
  return {margin + std::log(total), correct ? 1U : 0U};
}

}  // namespace

Result<Mlp> Mlp::Untrained() {
  Mlp mlp(FEDAGG_TRY(Allocate()));
  std::ranges::fill(mlp.parameters(), 0.0F);
  Random random(0);
  const auto draw = [&](size_t tensor, size_t inputs, size_t outputs) {
    const double bound = std::sqrt(6.0 / static_cast<double>(inputs));  // He's, for rectifiers.
    std::generate_n(mlp.Tensor(tensor), inputs * outputs,
                    [&] { return static_cast<float>(random.Uniform(-bound, bound)); });
  };
  draw(kHiddenWeights, kPixels, kHidden);
  draw(kOutputWeights, kHidden, kClasses);
  return mlp;
}

Result<Mlp> Mlp::CopyOf(const Model& model) {
  Model copy = FEDAGG_TRY(Allocate());
  std::vector<TensorType> types;
  for (const TensorSpec& tensor : model.schema().tensors()) types.push_back(tensor.type);
  FEDAGG_TRY(copy.schema().Match(types).In("the server's model is not this client's perceptron"));
  for (size_t i = 0; i < types.size(); ++i) {
    std::ranges::copy(model.tensor(i), copy.tensor(i).begin());
  }
  return Mlp(std::move(copy));
}

Score Mlp::Test(const Dataset& data, std::span<const size_t> examples) {
  const size_t count = examples.size();
  inputs_.resize(count * kPixels);
  for (size_t row = 0; row < count; ++row) {
    std::ranges::transform(data.image(examples[row]), &inputs_[row * kPixels],
                           [](uint8_t pixel) { return static_cast<float>(pixel) * (1.0F / 255); });
  }
  Affine({inputs_.data(), count, kPixels}, {Tensor(kHiddenWeights), kPixels, kHidden},
         Tensor(kHiddenBiases), hidden_);
  for (float& unit : hidden_) unit = std::max(unit, 0.0F);
  Affine({hidden_.data(), count, kHidden}, {Tensor(kOutputWeights), kHidden, kClasses},
         Tensor(kOutputBiases), output_gradient_);

  Score score;
  for (size_t row = 0; row < count; ++row) {
    score += CrossEntropy(std::span(output_gradient_).subspan(row * kClasses, kClasses),
                          data.labels[examples[row]]);
  }
  return score;
}

Score Mlp::Train(const Dataset& data, std::span<const size_t> examples, float learning_rate) {
  const Score score = Test(data, examples);
  const size_t count = examples.size();
  const MatrixView output_gradient{output_gradient_.data(), count, kClasses};
  const MatrixView output_weights{Tensor(kOutputWeights), kHidden, kClasses};

  hidden_gradient_.assign(count * kHidden, 0);
  for (size_t i = 0; i < hidden_.size(); ++i) {
    if (hidden_[i] <= 0) continue;
    for (size_t k = 0; k < kClasses; ++k) {
      hidden_gradient_[i] += output_gradient(i / kHidden, k) * output_weights(i % kHidden, k);
    }
  }

  const float step = learning_rate / static_cast<float>(count);
  Descend(step, {hidden_.data(), count, kHidden}, output_gradient, Tensor(kOutputWeights),
          Tensor(kOutputBiases));
  Descend(step, {inputs_.data(), count, kPixels}, {hidden_gradient_.data(), count, kHidden},
          Tensor(kHiddenWeights), Tensor(kHiddenBiases));
  return score;
}

std::span<float> Mlp::parameters() {
  const Segment& all = model_.schema().segments().front();
  return {reinterpret_cast<float*>(model_.data(all)), all.columns};
}

float* Mlp::Tensor(size_t index) { return reinterpret_cast<float*>(model_.tensor(index).data()); }

}  // namespace fedagg
