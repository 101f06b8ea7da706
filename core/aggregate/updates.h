#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/aggregate/batch.h"
#include "core/aggregate/mix.h"
#include "core/backend/backend.h"

namespace fedagg {

// A batch as transforms and rules see it: n vectors, each with all the trained values of a model.
// Each vector is stored as a weighted sum of the clients' updates. So a transform copies no values:
// the back end computes the sum whenever it reads the vector.
class Updates {
 public:
  // Every block of `batch` must be trained. `half_steps` is empty, or has one row for each block,
  // with half of the last round's step. `backend`, `batch` and these rows must outlive this object.
  Updates(Backend& backend, const Batch& batch, std::span<const std::byte* const> half_steps = {});

  size_t count() const { return vectors_.size(); }
  size_t columns() const;
  std::span<const Mix> vectors() const { return vectors_; }
  std::span<const double> weights() const { return weights_; }

  // Whether every value is known to be finite. If not, Gram and SquaredDistancesTo find out.
  bool is_checked() const { return batch_->checked; }

  // For each vector, its client's name. The names of merged vectors are joined with "+".
  std::vector<std::string> Names() const;

  // The dtype that holds the values of every block exactly: float32 or float64.
  DType CommonDType() const;

  // Copies all the values of a vector to `out` in host memory, as CommonDType().
  Status Read(const Mix& mix, std::span<std::byte> out) const;

  // The global model, and the rule's step in the last round. Each is zero if it does not exist.
  Mix reference() const;
  Mix last_step() const;

  // Returns the position of the vector that contains this client's update.
  Result<size_t> Find(std::string_view name) const;

  // Returns the clients whose updates are part of the chosen vectors, in order of first appearance.
  std::vector<size_t> ClientsIn(std::span<const size_t> chosen) const;

  // Replaces each vector. The number of vectors must not change.
  void Replace(std::vector<Mix> vectors);

  // Appends copies of the reference, with no weight, until there are at least `total` vectors.
  void PadTo(size_t total);

  // Replaces each group of vectors with its unweighted mean. That mean gets the sum of their
  // weights.
  void Merge(std::span<const std::vector<size_t>> groups);

  // Returns the same vectors with only about `columns` columns, taken from across the model. Use
  // the result only for measuring, not for writing.
  Updates Sample(size_t columns) const;

  // Gram returns <x_i - c, x_j - c> for the chosen vectors. SquaredDistancesTo returns |x_i - c|^2
  // for all vectors. A float64 vector may overflow. Its square is then +Inf, and its products with
  // other vectors are meaningless.
  Result<SymmetricMatrix> Gram(std::span<const size_t> chosen, const Mix& centre) const;
  Result<std::vector<double>> SquaredDistancesTo(const Mix& centre) const;

  // Each of these methods writes the aggregate. A rule calls exactly one of them.
  Status Write(const Mix& mix, double divisor = 1) const;
  Status WriteWeightedMean(std::span<const double> weights) const;
  Status WriteMean(std::span<const size_t> chosen) const;
  Status WriteOrderedMean(std::span<const size_t> chosen, Window window) const;
  Status WriteValues(DType dtype, Bytes values) const;  // In the order in which Read gives them.

  // These two write nothing. They give `visit` a step from the reference, without rounding it. The
  // first gives the sum of all vectors' steps over `divisor`, and cannot read spilled updates. The
  // second gives the ordered mean of the steps to `ends`.
  Status VisitSumOfSteps(double divisor, const UnroundedVisitor& visit) const;
  Status VisitOrderedStep(std::span<const Mix> ends, Window window,
                          const UnroundedVisitor& visit) const;

 private:
  // A block, with the reference and the half step as rows n and n + 1.
  struct Part {
    DType dtype;
    std::vector<const std::byte*> rows;
    size_t columns;
    std::byte* out;
    bool on_device;  // Always false if there is a half step, which is in host memory.
  };

  std::vector<double> RowWeights(const Mix& mix) const;
  std::vector<const Mix*> Pick(std::span<const size_t> chosen) const;
  template <typename Work>
  Status WithSegments(std::span<const Mix* const> vectors, bool writes, Work work) const;
  Status CheckSquare(double& square) const;

  Backend* backend_;
  const Batch* batch_;
  bool has_last_step_;
  std::vector<Part> parts_;
  std::vector<Mix> vectors_;
  std::vector<double> weights_;
  std::vector<size_t> vector_of_client_;
};

}  // namespace fedagg
