#include "client/trainer/mlp.h"

#include <algorithm>
#include <cmath>

#include "core/math/random.h"

namespace fedagg {
namespace {

using perceptron::kHidden;

Result<Model> Allocate() {
  return Model::Allocate(*Schema::Make({{"0", {DType::kF32, {kPixels, kHidden}}},
                                        {"1", {DType::kF32, {kHidden}}},
                                        {"2", {DType::kF32, {kHidden, kClasses}}},
                                        {"3", {DType::kF32, {kClasses}}}}));
}

}  // namespace

Result<Model> UntrainedMlp(uint64_t seed) {
  Model mlp = FEDAGG_TRY(Allocate());
  const Weights weights = WeightsOf(mlp);
  std::ranges::fill(weights, 0.0F);
  Random random(seed);
  for (const perceptron::Layer& layer : {perceptron::kFirst, perceptron::kSecond}) {
    const double bound = std::sqrt(6.0 / static_cast<double>(layer.inputs));  // He initialisation.
    std::generate(&weights[layer.matrix], &weights[layer.biases()],
                  [&] { return static_cast<float>(random.Uniform(-bound, bound)); });
  }
  return mlp;
}

Result<Model> CopyOfMlp(const Model& model) {
  Model copy = FEDAGG_TRY(Allocate());
  std::vector<TensorType> types;
  for (const TensorSpec& tensor : model.schema().tensors()) types.push_back(tensor.type);
  FEDAGG_TRY(copy.schema().Match(types).In("the server's model is not this client's perceptron"));
  for (size_t i = 0; i < types.size(); ++i) {
    std::ranges::copy(model.tensor(i), copy.tensor(i).begin());
  }
  return copy;
}

Weights WeightsOf(Model& mlp) {
  const Segment& all = mlp.schema().segments().front();
  FEDAGG_CHECK(all.columns == Weights::extent);
  return Weights(reinterpret_cast<float*>(mlp.data(all)), Weights::extent);
}

}  // namespace fedagg
