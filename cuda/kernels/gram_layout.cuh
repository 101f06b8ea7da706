#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>

// How the Gram kernel divides the lower triangle among blocks and threads.
//
// A block stages 128 rows in shared memory, in bands of 16 rows. Its unit of work is a patch. A
// patch is either the products of two different bands, or two triangles: the products of each of
// two bands with itself. Both kinds cost about the same. 2, 4 or 8 bands make 2, 8 or 32 patches,
// so no thread is ever idle.
//
// A quad of four threads multiplies a patch. Each thread takes the even or the odd rows of each
// band. The quads that share a patch are a team, and they take different columns.
namespace fedagg::cuda::gram {

inline constexpr unsigned kThreads = 256;
inline constexpr unsigned kQuads = kThreads / 4;
inline constexpr unsigned kStagedRows = 128;
inline constexpr unsigned kHalf = kStagedRows / 2;
inline constexpr unsigned kBandRows = 16;
inline constexpr unsigned kHalfBands = kHalf / kBandRows;

// The layout of a thread's sums. A product of two bands uses the first 8 x 8. Two triangles use all
// 9 x 8: entry (i, j) of the later band is at [i + 1][j], and entry (i, j) of the earlier band is
// at [j][i].
inline constexpr unsigned kSide = kBandRows / 2;
inline constexpr unsigned kSumCount = (kSide + 1) * kSide;

// A panel is 128 rows, in two halves. Returns the number of halves in the panels before the panel
// that contains `half`.
constexpr unsigned EarlierHalves(unsigned half) { return half / 2 * 2; }

// The layout that all blocks of one launch share. The host computes it, because a kernel's
// parameters take no registers.
struct Shape {
  // Multiplies each panel by itself. If there are at most 32 or 64 rows, shared memory holds four
  // or two groups of those rows, and each group has different columns.
  static Shape OnDiagonal(unsigned n) {
    const unsigned height = std::clamp(std::bit_ceil(n), 2 * kBandRows, kStagedRows);
    const unsigned bands = height / kBandRows;
    return {PanelsOf(n), height, bands * bands / 2, true};
  }

  // Multiplies each half of a panel by each half of every earlier panel.
  static Shape OffDiagonal(unsigned n) {
    unsigned regions = 0;
    for (unsigned half = 0; half * kHalf < n; ++half) regions += EarlierHalves(half);
    return {regions, kStagedRows, kHalfBands * kHalfBands, false};
  }

  // How many sums a block writes: one thread's sums for each patch and each thread of a quad.
  constexpr unsigned sums_per_block() const { return (kThreads >> team_shift) * kSumCount; }

  unsigned regions;
  bool on_diagonal;
  unsigned height;  // The staged rows of one group.
  unsigned groups;
  unsigned team;   // The number of quads in a team.
  unsigned slots;  // The quads of a team that share one group.

  // The base-2 logarithms of `height`, `team` and `slots`. Kernels divide by shifting.
  unsigned height_shift;
  unsigned team_shift;
  unsigned slots_shift;

 private:
  static unsigned PanelsOf(unsigned n) { return (n + kStagedRows - 1) / kStagedRows; }

  Shape(unsigned region_count, unsigned rows, unsigned patches, bool diagonal)
      : regions(region_count),
        on_diagonal(diagonal),
        height(rows),
        groups(kStagedRows / height),
        team(kQuads / patches),
        slots(team / groups),
        height_shift(std::countr_zero(height)),
        team_shift(std::countr_zero(team)),
        slots_shift(std::countr_zero(slots)) {}
};

// The part of the triangle that one block computes.
struct Region {
  __device__ static Region Numbered(unsigned number, const Shape& shape) {
    if (shape.on_diagonal) return {number * kStagedRows, number * kStagedRows + kHalf};
    unsigned half = 0;
    while (number >= EarlierHalves(half)) number -= EarlierHalves(half++);
    return {number * kHalf, half * kHalf};
  }

  // Returns the input row that is staged as row `staged` of a group.
  __device__ unsigned RowOf(unsigned staged) const {
    return staged < kHalf ? lower + staged : upper + staged - kHalf;
  }

  unsigned lower;  // The row of the input where the first 64 staged rows start.
  unsigned upper;  // The same for the other 64.
};

// The two bands of a patch, each given by its first row in a group. `down` is the later band.
struct Patch {
  // Triangles come last, so that all the threads of a warp have patches of one kind.
  __device__ static Patch Numbered(unsigned number, const Shape& shape) {
    if (!shape.on_diagonal) {
      return {kHalf + number / kHalfBands * kBandRows, number % kHalfBands * kBandRows, false};
    }
    const unsigned bands = shape.height / kBandRows;
    for (unsigned band = 1; band < bands; number -= band++) {
      if (number < band) return {band * kBandRows, number * kBandRows, false};
    }
    return {(2 * number + 1) * kBandRows, 2 * number * kBandRows, true};
  }

  unsigned down;
  unsigned across;
  bool is_triangles;
};

// These two return 1 if the thread takes the odd rows of that band, and 0 for the even rows.
__device__ inline unsigned OddDown(unsigned thread) { return thread / 2 % 2; }
__device__ inline unsigned OddAcross(unsigned thread) { return thread % 2; }

struct Entry {
  unsigned row;
  unsigned column;
};

// Returns the matrix entry for sum number `index` of a block. For an unused sum, the entry's column
// is greater than its row.
__device__ inline Entry EntryOf(unsigned index, const Region& region, const Shape& shape) {
  const unsigned thread = index / kSumCount;
  const unsigned i = index % kSumCount / kSide;
  const unsigned j = index % kSide;
  const Patch patch = Patch::Numbered(thread / 4, shape);
  const auto at = [&](unsigned down, unsigned across) {
    return Entry{region.RowOf(down + OddDown(thread)), region.RowOf(across + OddAcross(thread))};
  };
  if (!patch.is_triangles)
    return i < kSide ? at(patch.down + 2 * i, patch.across + 2 * j) : Entry{0, 1};
  return i > j ? at(patch.down + 2 * (i - 1), patch.down + 2 * j)
               : at(patch.across + 2 * j, patch.across + 2 * i);
}

}  // namespace fedagg::cuda::gram
