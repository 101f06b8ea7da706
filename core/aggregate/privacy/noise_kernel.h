#pragma once

#include <cstdint>
#include <span>

namespace fedagg::cpu {

// Turns random bits into standard normal values, by the Box-Muller transform with uniform values of
// 52 bits. Both spans have the same size, which must be a multiple of 16.
void ToNormal(std::span<const uint64_t> bits, std::span<double> out);

// Sets each value to value + deviation * normal, rounded to a multiple of `grid`.
void AddNoiseOnGrid(const double* normal, double deviation, double grid, std::span<double> values);

}  // namespace fedagg::cpu
