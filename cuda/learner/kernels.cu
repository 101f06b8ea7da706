#include "cuda/learner/kernels.h"

#include "cuda/kernels/launch.cuh"

namespace fedagg::cuda {
namespace {

using perceptron::kHidden;

__global__ void ScaleKernel(const uint8_t* pixels, size_t count, float* inputs) {
  const size_t i = ItemIndex();
  if (i < count) inputs[i] = static_cast<float>(pixels[i]) * perceptron::kPixelScale;
}

__global__ void ActivateKernel(const float* biases, size_t count, float* hidden) {
  const size_t i = ItemIndex();
  if (i >= count) return;
  const float sum = hidden[i] + biases[i % kHidden];
  hidden[i] = sum < 0 ? 0 : sum;  // Unlike fmaxf, this keeps a NaN.
}

__global__ void ScoreKernel(const float* biases, const uint8_t* labels, size_t rows, float* logits,
                            Prediction* predictions) {
  const size_t row = ItemIndex();
  if (row >= rows) return;
  float* const own = logits + row * kClasses;
  for (size_t k = 0; k < kClasses; ++k) own[k] += biases[k];
  predictions[row] = perceptron::CrossEntropy(own, labels[row]);
}

__global__ void MaskKernel(const float* hidden, size_t count, float* gradient) {
  const size_t i = ItemIndex();
  if (i < count && hidden[i] <= 0) gradient[i] = 0;
}

__global__ void BiasKernel(float step, const float* gradient, size_t rows, size_t columns,
                           float* biases) {
  const size_t column = ItemIndex();
  if (column >= columns) return;
  float sum = 0;
  for (size_t row = 0; row < rows; ++row) sum += gradient[row * columns + column];
  biases[column] -= step * sum;
}

}  // namespace

cudaError_t ScalePixels(cudaStream_t stream, const uint8_t* pixels, size_t rows, float* inputs) {
  return Launch(stream, {BlocksFor(rows * kPixels)}, ScaleKernel, pixels, rows * kPixels, inputs);
}

cudaError_t Activate(cudaStream_t stream, const float* biases, size_t rows, float* hidden) {
  return Launch(stream, {BlocksFor(rows * kHidden)}, ActivateKernel, biases, rows * kHidden,
                hidden);
}

cudaError_t ScoreLogits(cudaStream_t stream, const float* biases, const uint8_t* labels,
                        size_t rows, float* logits, Prediction* predictions) {
  return Launch(stream, {BlocksFor(rows)}, ScoreKernel, biases, labels, rows, logits, predictions);
}

cudaError_t MaskGradient(cudaStream_t stream, const float* hidden, size_t rows, float* gradient) {
  return Launch(stream, {BlocksFor(rows * kHidden)}, MaskKernel, hidden, rows * kHidden, gradient);
}

cudaError_t DescendBiases(cudaStream_t stream, float step, const float* gradient, size_t rows,
                          size_t columns, float* biases) {
  return Launch(stream, {BlocksFor(columns)}, BiasKernel, step, gradient, rows, columns, biases);
}

}  // namespace fedagg::cuda
