#pragma once

#include "core/backend/learner.h"
#include "core/tensor/model.h"

// The perceptron as a model of four float32 tensors: the hidden weights (784, 64) and biases, then
// the output's (64, 10) and theirs.
namespace fedagg {

// The same on every machine.
Result<Model> UntrainedMlp(uint64_t seed = 0);

// Fails for a model of any other shape.
Result<Model> CopyOfMlp(const Model& model);

// Of a model that one of those made.
Weights WeightsOf(Model& mlp);

}  // namespace fedagg
