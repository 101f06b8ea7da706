#pragma once

#include "core/backend/learner.h"
#include "core/tensor/model.h"

// The perceptron as a Model of four float32 tensors: the hidden layer's weights (784, 64) and
// biases, then the output layer's weights (64, 10) and biases.
namespace fedagg {

// Makes random initial weights. A seed gives the same weights on every machine.
Result<Model> UntrainedMlp(uint64_t seed = 0);

// Copies a perceptron. Fails if the model has any other shape.
Result<Model> CopyOfMlp(const Model& model);

// Returns a view of all the weights. `mlp` must come from UntrainedMlp or CopyOfMlp.
Weights WeightsOf(Model& mlp);

}  // namespace fedagg
