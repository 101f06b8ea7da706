#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "core/backend/perceptron.h"

// The perceptron's operations other than matrix products. Each function queues a kernel on
// `stream`. Matrices are row-major, with one row for each of `rows` examples.
namespace fedagg::cuda {

cudaError_t ScalePixels(cudaStream_t stream, const uint8_t* pixels, size_t rows, float* inputs);

// Adds the biases, and applies ReLU.
cudaError_t Activate(cudaStream_t stream, const float* biases, size_t rows, float* hidden);

// Adds the biases, scores each row, and replaces the logits with the gradient of the row's loss.
cudaError_t ScoreLogits(cudaStream_t stream, const float* biases, const uint8_t* labels,
                        size_t rows, float* logits, Prediction* predictions);

// Sets the gradient to zero for each unit whose ReLU output was zero.
cudaError_t MaskGradient(cudaStream_t stream, const float* hidden, size_t rows, float* gradient);

// Subtracts `step` times the sum of each column of `gradient` from that column's bias.
cudaError_t DescendBiases(cudaStream_t stream, float step, const float* gradient, size_t rows,
                          size_t columns, float* biases);

}  // namespace fedagg::cuda
