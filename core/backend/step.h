#pragma once

#include <cmath>
#include <cstddef>
#include <limits>

#include "core/backend/host_device.h"
#include "core/tensor/dtype.h"

// The server optimisers for one coordinate, shared by the host and the device.
namespace fedagg {

enum class StepKind { kMomentum, kAdagrad, kAdam, kYogi };

struct StepSettings {
  StepKind kind;
  double learning_rate;
  double beta_1;  // Also the momentum.
  double beta_2 = 0;
  double tau = 0;
  double initial_second_moment = 0;
};

// The first and second moments of some columns. kMomentum uses only the first moment.
template <typename R>
struct MomentRows {
  R* first;
  R* second;

  FEDAGG_HOST_DEVICE MomentRows From(size_t column) const {
    return first == nullptr ? *this : MomentRows{first + column, second + column};
  }

  template <typename Other>
  MomentRows<Other> As() const {
    return {reinterpret_cast<Other*>(first), reinterpret_cast<Other*>(second)};
  }
};

// The memory layout of one row's moments, whose dtype is RealOf(dtype). There are two generations.
// A step reads one and writes the other, so a failed step leaves the older generation unchanged.
struct MomentLayout {
  size_t bytes() const { return 4 * columns * SizeOf(RealOf(dtype)); }

  // The generation that the next step reads. Its pointers are null before the first step.
  MomentRows<std::byte> Before(std::byte* memory, size_t column) const {
    return steps == 0 ? MomentRows<std::byte>{} : Generation(steps - 1, memory, column);
  }
  // The generation that the next step writes.
  MomentRows<std::byte> After(std::byte* memory, size_t column) const {
    return Generation(steps, memory, column);
  }
  MomentRows<std::byte> Generation(size_t step, std::byte* memory, size_t column) const {
    std::byte* const first = memory + (step % 2 * columns + column) * SizeOf(RealOf(dtype));
    return {first, first + bytes() / 2};
  }

  DType dtype;
  size_t columns;
  size_t steps = 0;  // The number of committed steps.
};

// Whether the moment can be stored as R for the next round. False for a NaN.
template <typename R>
FEDAGG_HOST_DEVICE bool FitsIn(double moment) {
  constexpr double kMax = std::numeric_limits<R>::max();
  return moment <= kMax && moment >= -kMax;
}

// Returns how far the coordinate moves. `delta` is the aggregate minus the global model. `before`
// holds null pointers in the first round.
//
// If a moment does not fit in R, later rounds could not follow the formula. The result is then NaN,
// which fails the round.
template <typename R>
FEDAGG_HOST_DEVICE double Step(const StepSettings& settings, double delta, MomentRows<R> before,
                               MomentRows<R> after) {
  constexpr double kOverflow = std::numeric_limits<double>::quiet_NaN();
  const bool fresh = before.first == nullptr;
  const bool adaptive = settings.kind != StepKind::kMomentum;
  const double first =
      settings.beta_1 * (fresh ? 0 : *before.first) + (adaptive ? 1 - settings.beta_1 : 1) * delta;
  if (!FitsIn<R>(first)) return kOverflow;
  *after.first = static_cast<R>(first);
  if (!adaptive) return settings.learning_rate * first;

  const double square = delta * delta;
  double second = fresh ? settings.initial_second_moment : *before.second;
  if (settings.kind == StepKind::kAdagrad) {
    second += square;
  } else if (settings.kind == StepKind::kAdam) {
    second = settings.beta_2 * second + (1 - settings.beta_2) * square;
  } else if (second != square) {
    second -= std::copysign((1 - settings.beta_2) * square, second - square);
  }
  if (!FitsIn<R>(second)) return kOverflow;
  *after.second = static_cast<R>(second);
  return settings.learning_rate * first / (std::sqrt(second) + settings.tau);
}

}  // namespace fedagg
