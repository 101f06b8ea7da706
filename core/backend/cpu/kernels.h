#pragma once

#include <span>
#include <string_view>

#include "core/backend/backend.h"
#include "core/backend/sorting_network.h"

// The primitives on one thread, in the best instruction set that this processor has. Contracts are
// those of backend.h.
namespace fedagg::cpu {

std::string_view InstructionSet();

// No weight is zero.
void Combine(const Rows& rows, std::span<const double> weights, double divisor, std::byte* out);

// sums += the weighted rows, and out = sums / divisor.
void Accumulate(const Rows& rows, std::span<const double> weights, double* sums);
void Divide(std::span<const double> sums, double divisor, DType dtype, std::byte* out);

void Distances(const Rows& rows, DistanceMatrix& sums);

// `merges` is PlanMerges for these rows and this window.
void OrderedMean(const Rows& rows, RankWindow window, std::span<const Comparator> merges,
                 std::byte* out);

}  // namespace fedagg::cpu
