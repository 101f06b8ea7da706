#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "core/backend/perceptron.h"

// What the perceptron needs besides products of matrices. Each function queues a kernel on
// `stream`. Matrices are row-major, with a row for each of `rows` examples.
namespace fedagg::cuda {

cudaError_t ScalePixels(cudaStream_t stream, const uint8_t* pixels, size_t rows, float* inputs);

// Adds the biases, and rectifies.
cudaError_t Activate(cudaStream_t stream, const float* biases, size_t rows, float* hidden);

// Adds the biases, scores each row, and leaves the gradient of its loss.
cudaError_t ScoreLogits(cudaStream_t stream, const float* biases, const uint8_t* labels,
                        size_t rows, float* logits, Prediction* predictions);

// Clears the gradient of each unit that was off.
cudaError_t MaskGradient(cudaStream_t stream, const float* hidden, size_t rows, float* gradient);

// Takes `step` times the sum of each column from its bias.
cudaError_t DescendBiases(cudaStream_t stream, float step, const float* gradient, size_t rows,
                          size_t columns, float* biases);

}  // namespace fedagg::cuda
