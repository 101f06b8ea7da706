// The reference trainer on a GPU. It queues a whole pass over the examples on one stream, and waits
// only once.

#include <algorithm>
#include <optional>

#include "core/backend/learner.h"
#include "cuda/learner/blas.h"
#include "cuda/learner/kernels.h"
#include "cuda/resources.h"

namespace fedagg::cuda {
namespace {

using perceptron::kFirst;
using perceptron::kHidden;
using perceptron::kSecond;
using perceptron::Layer;

constexpr size_t kTestBatch = 1024;
constexpr size_t kWeightBytes = perceptron::kWeights * sizeof(float);

// A row-major matrix on the device. `rows` and `columns` are its sizes after any transposition.
struct Operand {
  const float* data;
  size_t rows;
  size_t columns;
  bool transposed = false;

  Operand Transposed() const { return {data, columns, rows, !transposed}; }
  cublasOperation_t operation() const { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; }
  int leading() const { return static_cast<int>(transposed ? rows : columns); }
};

Status Launched(cudaError_t error) { return Check(error, "starting a kernel"); }

class CudaLearner final : public Learner {
 public:
  explicit CudaLearner(int device) : device_(device) {}

  Status Open() {
    cudaDeviceProp properties{};
    FEDAGG_TRY(Check(cudaGetDeviceProperties(&properties, device_), "asking about the GPU"));
    name_ = static_cast<const char*>(properties.name);
    FEDAGG_TRY(Select());
    stream_ = FEDAGG_TRY(NewStream());
    blas_ = FEDAGG_TRY(NewBlas(stream()));
    return weights_.Reserve(kWeightBytes, "the weights");
  }

  std::string Describe() const override { return fmt::format("GPU {} ({})", device_, name_); }
  std::optional<int> gpu_index() const override { return device_; }

  Result<Score> Train(Weights weights, const Examples& examples, size_t batch_size,
                      float learning_rate) override {
    const Score score = FEDAGG_TRY(Pass(weights, examples, batch_size, learning_rate));
    std::copy_n(weights_.host.data<float>(), weights.size(), weights.begin());
    return score;
  }

  Result<Score> Test(ConstWeights weights, const Examples& examples) override {
    return Pass(weights, examples, kTestBatch, std::nullopt);
  }

 private:
  cudaStream_t stream() const { return stream_.get(); }
  float* At(size_t weight) const { return weights_.device.data<float>() + weight; }
  Operand MatrixOf(Layer layer) const { return {At(layer.matrix), layer.inputs, layer.outputs}; }
  Status Select() const { return Check(cudaSetDevice(device_), "selecting the GPU"); }

  Result<Score> Pass(ConstWeights weights, const Examples& examples, size_t batch_size,
                     std::optional<float> learning_rate) {
    const size_t count = examples.order.size();
    batch_size = std::min(batch_size, count);
    FEDAGG_TRY(Select());
    FEDAGG_TRY(Reserve(count, batch_size));
    Stage(weights, examples);
    // Wait even if queuing fails. The work that was already queued still runs, and must not overlap
    // the next pass.
    const Status queued = Queue(count, batch_size, learning_rate);
    const Status ran = Check(cudaStreamSynchronize(stream()), "training");
    FEDAGG_TRY(queued);
    FEDAGG_TRY(ran);
    Score score;
    for (const Prediction& prediction : std::span(predictions_.host.data<Prediction>(), count))
      score.Add(prediction);
    return score;
  }

  Status Reserve(size_t count, size_t batch_size) {
    FEDAGG_TRY(pixels_.Reserve(count * kPixels, "the images"));
    FEDAGG_TRY(labels_.Reserve(count, "the labels"));
    FEDAGG_TRY(predictions_.Reserve(count * sizeof(Prediction), "the losses"));
    const size_t column = batch_size * sizeof(float);
    FEDAGG_TRY(inputs_.Reserve(column * kPixels, "a batch"));
    FEDAGG_TRY(hidden_.Reserve(column * kHidden, "a batch"));
    FEDAGG_TRY(hidden_gradient_.Reserve(column * kHidden, "a batch"));
    return logits_.Reserve(column * kClasses, "a batch");
  }

  void Stage(ConstWeights weights, const Examples& examples) const {
    std::ranges::copy(weights, weights_.host.data<float>());
    for (size_t row = 0; const size_t example : examples.order) {
      std::ranges::copy(examples.pixels.subspan(example * kPixels, kPixels),
                        pixels_.host.data<uint8_t>() + row * kPixels);
      labels_.host.data<uint8_t>()[row++] = examples.labels[example];
    }
  }

  Status Queue(size_t count, size_t batch_size, std::optional<float> learning_rate) {
    FEDAGG_TRY(weights_.Upload(kWeightBytes, stream()));
    FEDAGG_TRY(pixels_.Upload(count * kPixels, stream()));
    FEDAGG_TRY(labels_.Upload(count, stream()));
    for (size_t first = 0; first < count; first += batch_size) {
      const size_t rows = std::min(batch_size, count - first);
      FEDAGG_TRY(Forward(first, rows));
      if (learning_rate) FEDAGG_TRY(Backward(rows, *learning_rate / static_cast<float>(rows)));
    }
    FEDAGG_TRY(predictions_.Download(count * sizeof(Prediction), stream()));
    return learning_rate ? weights_.Download(kWeightBytes, stream()) : Status();
  }

  Status Forward(size_t first, size_t rows) {
    auto* const inputs = inputs_.data<float>();
    auto* const hidden = hidden_.data<float>();
    auto* const logits = logits_.data<float>();
    const uint8_t* const pixels = pixels_.device.data<uint8_t>() + first * kPixels;
    FEDAGG_TRY(Launched(ScalePixels(stream(), pixels, rows, inputs)));
    FEDAGG_TRY(Multiply(1, {inputs, rows, kPixels}, MatrixOf(kFirst), 0, hidden));
    FEDAGG_TRY(Launched(Activate(stream(), At(kFirst.biases()), rows, hidden)));
    FEDAGG_TRY(Multiply(1, {hidden, rows, kHidden}, MatrixOf(kSecond), 0, logits));
    return Launched(ScoreLogits(stream(), At(kSecond.biases()),
                                labels_.device.data<uint8_t>() + first, rows, logits,
                                predictions_.device.data<Prediction>() + first));
  }

  Status Backward(size_t rows, float step) {
    const Operand output_gradient{logits_.data<float>(), rows, kClasses};
    auto* const hidden_gradient = hidden_gradient_.data<float>();
    FEDAGG_TRY(Multiply(1, output_gradient, MatrixOf(kSecond).Transposed(), 0, hidden_gradient));
    FEDAGG_TRY(Launched(MaskGradient(stream(), hidden_.data<float>(), rows, hidden_gradient)));
    FEDAGG_TRY(Descend(step, hidden_.data<float>(), output_gradient, kSecond));
    return Descend(step, inputs_.data<float>(), {hidden_gradient, rows, kHidden}, kFirst);
  }

  Status Descend(float step, const float* in, Operand gradient, Layer layer) {
    FEDAGG_TRY(Multiply(-step, Operand{in, gradient.rows, layer.inputs}.Transposed(), gradient, 1,
                        At(layer.matrix)));
    return Launched(DescendBiases(stream(), step, gradient.data, gradient.rows, gradient.columns,
                                  At(layer.biases())));
  }

  // Computes c = scale * a * b + keep * c. cuBLAS is column-major, so it sees each matrix
  // transposed. That is why it gets `b` before `a`.
  Status Multiply(float scale, Operand a, Operand b, float keep, float* c) {
    const auto columns = static_cast<int>(b.columns);
    return Check(cublasSgemm(blas_.get(), b.operation(), a.operation(), columns,
                             static_cast<int>(a.rows), static_cast<int>(a.columns), &scale, b.data,
                             b.leading(), a.data, a.leading(), &keep, c, columns),
                 "multiplying matrices");
  }

  int device_;
  std::string name_;
  Stream stream_;
  Blas blas_;
  HostDeviceBuffer weights_;
  // These have one row for each example of a pass, in the order of the pass.
  HostDeviceBuffer pixels_;
  HostDeviceBuffer labels_;
  HostDeviceBuffer predictions_;
  // These have one row for each example of a batch.
  DeviceMemory inputs_;
  DeviceMemory hidden_;
  DeviceMemory hidden_gradient_;
  DeviceMemory logits_;
};

Result<std::unique_ptr<Learner>> OpenLearner(int device) {
  auto learner = std::make_unique<CudaLearner>(device);
  FEDAGG_TRY(learner->Open());
  return learner;
}

}  // namespace
}  // namespace fedagg::cuda

const fedagg::LearnerModule* FedaggLearnerModule() {
  static constexpr fedagg::LearnerModule kModule{fedagg::kLearnerModuleVersion,
                                                 fedagg::cuda::OpenLearner};
  return &kModule;
}
