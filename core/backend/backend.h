#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/backend/accelerator.h"
#include "core/backend/rows.h"
#include "core/backend/step.h"
#include "core/backend/symmetric_matrix.h"
#include "core/backend/window.h"
#include "core/base/buffer.h"
#include "core/base/result.h"

namespace fedagg {

struct ArrayType {
  DType dtype;
  size_t columns;
};

// Takes the values of an array from its column `first` on, in host memory. It may overwrite them.
using UnroundedVisitor =
    std::function<Status(size_t array, size_t first, std::span<double> values)>;

// A weighted sum of models that arrive one by one. It is kept in float64 in the back end's own
// memory, and must not outlive the back end. Call Reset after an error.
class RunningSum {
 public:
  virtual ~RunningSum() = default;

  // One model of the sum. `rows` has one row for each array.
  struct Addend {
    std::span<const std::byte* const> rows;
    double weight;
  };

  // Adds weight * row of each model, in order. One call with two models gives the same bits as two
  // calls, but may be faster. The rows are not needed after the call, and are not read if their
  // weight is zero.
  virtual Status AddAll(std::span<const Addend> models) = 0;

  Status Add(std::span<const std::byte* const> rows, double weight) {
    return AddAll(std::array{Addend{rows, weight}});
  }

  // Writes sum / divisor for each array, rounded once to its dtype.
  virtual Status Read(double divisor, std::span<std::byte* const> outs) = 0;

  // Gives all of the sum to `visit`, in parts. `visit` may use the back end. Call Reset afterwards.
  virtual Status VisitUnrounded(const UnroundedVisitor& visit) = 0;

  // Sets the sum to zero, and keeps the memory.
  virtual void Reset() = 0;
};

// An optimiser's state for one row. It is in host memory, so it can outlive any back end.
struct MomentState {
  static Result<MomentState> Allocate(DType dtype, size_t columns) {
    const MomentLayout layout{dtype, columns};
    return MomentState{layout, FEDAGG_TRY(Buffer::Allocate(layout.bytes()))};
  }

  MomentRows<std::byte> Before(size_t column) {
    return layout.Before(memory.bytes().data(), column);
  }
  MomentRows<std::byte> After(size_t column) { return layout.After(memory.bytes().data(), column); }

  // Call after a successful step, to keep its moments. Without this call, a step does not change
  // the state.
  void Commit() { ++layout.steps; }

  MomentLayout layout;
  Buffer memory;
};

// Runs optimiser steps with one MomentState for each array of a model, and writes each step's
// moments to those states. It must not outlive the states or its back end. While it exists, nothing
// else may run a step with the same states.
class Moments {
 public:
  virtual ~Moments() = default;

  // Overwrites each array of the aggregate with the same array of the next model. `references` are
  // the arrays of the current model.
  virtual Status Step(const StepSettings& settings, std::span<const std::byte* const> references,
                      std::span<std::byte* const> aggregates) = 0;
};

// The primitives: the operations whose cost grows with the size of the model. Rules are host code
// that calls these primitives.
//
// Each primitive takes all the arrays of a model at once, so that a GPU needs only one launch. The
// dtypes must be floats, and there must be at least one row. If `mixing` is not null, the primitive
// works on the mixed rows (see MixedRows).
//
// - A NaN or an infinity in the input makes every result that depends on it non-finite. So a caller
//   does not need to check the input first.
// - An output is one row with the dtype of its input. Its values are unspecified after an error.
// - A call returns when its work is done.
// - The same input always gives the same bits. However, the last bits of Gram and Norms depend on
//   the devices, and on which rows are mirrored.
// - Only one thread at a time may use a back end and the objects that it made. It does not have to
//   be the same thread each time.
class Backend {
 public:
  virtual ~Backend() = default;

  // "cpu" or "cuda".
  virtual std::string_view name() const = 0;

  // Describes the hardware for the log: "AVX2, 8 threads", or the name of the GPU.
  virtual std::string Describe() const = 0;

  // Null if the back end works in host memory.
  virtual Accelerator* accelerator() { return nullptr; }

  // Computes out = sum(weights[i] * row i) / divisor in float64, and rounds once. A row whose
  // weight is zero is not read.
  virtual Status Combine(RowSegments segments, std::span<const double> weights, double divisor) = 0;

  // Like Combine, for rows that are never all in memory at the same time. The sum starts at zero.
  virtual Result<std::unique_ptr<RunningSum>> NewRunningSum(std::span<const ArrayType> arrays) = 0;

  // The last row is the centre, c. For all other rows, adds <x_i - c, x_j - c> to sums(i, j). The
  // error is a few float32 roundings, relative to |x_i - c| |x_j - c|. Differences below 1e-18 may
  // count as zero. Only float64 rows can overflow.
  virtual Status Gram(RowSegments segments, const Mixing* mixing, SymmetricMatrix& sums) = 0;

  // Computes only the diagonal of Gram: adds |x_i - c|^2 to sums[i].
  virtual Status Norms(RowSegments segments, const Mixing* mixing, std::span<double> sums) = 0;

  // Sorts each column and writes the mean of a window of its values. The mean is computed in
  // float64 and rounded once. It never overflows, and it lies between the window's first and last
  // value.
  virtual Status OrderedMean(RowSegments segments, const Mixing* mixing, Window window) = 0;

  // The same four primitives, for a single array.
  Status Combine(const Rows& rows, std::span<const double> weights, double divisor,
                 std::byte* out) {
    return Combine(std::array{RowSegment{rows, out}}, weights, divisor);
  }
  Status Gram(const MixedRows& rows, SymmetricMatrix& sums) {
    return Gram(std::array{RowSegment{rows.source}}, rows.mixing, sums);
  }
  Status Norms(const MixedRows& rows, std::span<double> sums) {
    return Norms(std::array{RowSegment{rows.source}}, rows.mixing, sums);
  }
  Status OrderedMean(const MixedRows& rows, Window window, std::byte* out) {
    return OrderedMean(std::array{RowSegment{rows.source, out}}, rows.mixing, window);
  }

  // All the states must have taken the same number of steps.
  virtual Result<std::unique_ptr<Moments>> NewMoments(std::span<MomentState* const> states) = 0;

  // Lets the caller read rows on the host. Calls `work` once for each range of columns, with
  // readable rows for that range and the range's offset in bytes.
  using HostWork = std::function<void(const Rows& part, size_t offset)>;
  virtual Status ReadOnHost(const Rows& rows, const HostWork& work) {
    work(rows, 0);
    return {};
  }
};

}  // namespace fedagg
