#pragma once

#include <span>
#include <string_view>

#include "core/backend/backend.h"
#include "core/backend/cpu/order_plan.h"

namespace fedagg::cpu {

// Single-threaded versions of the primitives. See backend.h for their contracts.
struct Kernels {
  std::string_view instruction_set;

  void (*combine)(const Rows& rows, const Mix& mix, double divisor, std::byte* out);

  // `accumulate` computes sums += weights[i] * row i, for at least one row. If `from_zero` is set,
  // it does not read the old sums. The sums start at a cache line. `divide` computes out = sums /
  // divisor.
  void (*accumulate)(const Rows& rows, std::span<const double> weights, bool from_zero,
                     std::span<double> sums);
  void (*divide)(std::span<const double> sums, double divisor, DType dtype, std::byte* out);

  void (*gram)(const MixedRows& rows, SymmetricMatrix& sums);
  void (*norms)(const MixedRows& rows, std::span<double> sums);
  void (*ordered_mean)(const MixedRows& rows, const OrderPlan& plan, std::byte* out);

  // `reference` is one row. The moments are floats, or doubles for float64.
  void (*step)(const Rows& reference, const StepSettings& settings, MomentRows<std::byte> before,
               MomentRows<std::byte> after, std::byte* aggregate);
};

// Returns the kernels for the best instruction set that this processor supports.
Kernels BestKernels();

}  // namespace fedagg::cpu
