// The Gram kernel: inner products of rows after subtracting a centre. A block subtracts the centre
// while it stages a chunk of columns in shared memory, and loads the next chunk while it
// multiplies. Sums have type R within a run of columns. Only the sums across runs are doubles,
// because most GPUs are 64 times slower in float64. See gram_layout.cuh for the terms.

#include <algorithm>

#include "cuda/kernels/gram_layout.cuh"
#include "cuda/kernels/packs.cuh"

namespace fedagg::cuda {
namespace {

using gram::kSide;
using gram::kStagedRows;
using gram::kSumCount;
using gram::kThreads;
using gram::Patch;
using gram::Region;
using gram::Shape;

// A staged row has 16 packs of R. The padding puts even and odd rows in different banks.
constexpr unsigned kRowPacks = 16;
constexpr unsigned kPitch = kRowPacks + 4;
constexpr size_t kSharedBytes = size_t{kStagedRows} * kPitch * kPackBytes;

template <typename R>
constexpr unsigned kRowColumns = kRowPacks * kPackColumns<R>;

template <typename R>
using Sums = std::array<R, kSumCount>;

// A thread adds the products of this many chunks in one float32, and then adds the result to a
// second float32. Rounding error grows with the number of terms, so two short sums are more
// accurate than one long sum.
constexpr unsigned kChunksPerSum = 2;

// Iterates over the chunks of every `parts`th run.
class Cursor {
 public:
  __device__ Cursor(const DeviceTile& tile, unsigned run_columns, unsigned first_run)
      : position_(first_run * run_columns) {
    Enter(tile, run_columns);
  }

  __device__ bool done(const DeviceTile& tile) const { return position_ >= tile.positions; }

  // The start of the current chunk. Its `columns` is cut off at the end of the run.
  __device__ const ColumnRef& ref() const { return ref_; }

  // Moves to the next chunk. Returns true if that ends a run.
  __device__ bool Advance(const DeviceTile& tile, unsigned run_columns, unsigned chunk_columns,
                          unsigned parts) {
    ref_.column += chunk_columns;
    if (ref_.is_inside()) return false;
    position_ += parts * run_columns;
    Enter(tile, run_columns);
    return true;
  }

 private:
  __device__ void Enter(const DeviceTile& tile, unsigned run_columns) {
    ref_ = Locate(tile, position_);
    if (ref_.column + run_columns < ref_.columns) ref_.columns = ref_.column + run_columns;
  }

  unsigned position_;
  ColumnRef ref_;
};

// Moves one thread's part of a chunk to shared memory. That part is the same pack of several
// consecutive rows.
template <typename T, typename R>
class Loader {
 public:
  // Rows past the end are replaced by the centre, which is row n.
  __device__ __forceinline__ void Load(const ColumnRef& chunk, const Shape& shape,
                                       const Region& region, unsigned n) {
    const unsigned group = first_staged() >> shape.height_shift;
    const unsigned first = region.RowOf(first_staged() & (shape.height - 1));
    const unsigned rows = first < n ? n - first : 0;
    WithReader<T>(chunk.Plus(group * kRowColumns<R> + pack() * kPackColumns<T>), [&](auto read) {
      const T* const centre = read.AddressIn(n);
      std::array<const T*, kRows> from;
#pragma unroll
      for (unsigned k = 0; k < kRows; ++k) {
        from[k] = k < rows ? read.AddressIn(size_t{first} + k) : centre;
      }
#pragma unroll
      for (unsigned k = 0; k < kRows; ++k) packs_[k] = BitCast<uint4>(read.At(from[k]));
      centre_ = BitCast<uint4>(read.At(centre));
    });
  }

  // Subtracts the centre and writes to shared memory. The order of columns does not affect a sum,
  // so the columns are stored in an order that avoids bank conflicts.
  __device__ __forceinline__ void Stage(Pack<R>* staged) const {
    const auto centre = BitCast<Pack<T>>(centre_);
    Pack<R>* const first = staged + first_staged() * kPitch + pack();
#pragma unroll
    for (unsigned k = 0; k < kRows; ++k) {
      const auto values = BitCast<Pack<T>>(packs_[k]);
#pragma unroll
      for (unsigned piece = 0; piece < kRowPacks / kPacks; ++piece) {
        Pack<R> differences;
#pragma unroll
        for (unsigned i = 0; i < kPackColumns<R>; ++i) {
          const unsigned column = piece * kPackColumns<R> + i;
          differences.values[i] = R{values[column]} - R{centre[column]};
        }
        first[k * kPitch + piece * kPacks] = differences;
      }
    }
  }

 private:
  // The number of packs of T in a staged row.
  static constexpr unsigned kPacks = kRowColumns<R> / kPackColumns<T>;
  static constexpr unsigned kRows = kStagedRows * kPacks / kThreads;

  __device__ static unsigned pack() { return threadIdx.x % kPacks; }
  __device__ static unsigned first_staged() { return threadIdx.x / kPacks * kRows; }

  // These are raw bits, because otherwise each 16-bit value would take a whole register.
  std::array<uint4, kRows> packs_;
  uint4 centre_;
};

// Adds to sum_at(i, j) the products of row 2i of `down` and row 2j of `across`, in one pack.
template <bool kTriangle, typename R, typename SumAt>
__device__ __forceinline__ void MultiplyPacks(const Pack<R>* down, const Pack<R>* across,
                                              SumAt sum_at) {
  // How many rows of `down` are in registers at once. Fewer rows would need more loads of `across`.
  constexpr unsigned kHeld = std::is_same_v<R, float> ? kSide : kSide / 2;
#pragma unroll
  for (unsigned first = 0; first < kSide; first += kHeld) {
    std::array<Pack<R>, kHeld> held;
#pragma unroll
    for (unsigned i = 0; i < kHeld; ++i) held[i] = down[2 * (first + i) * kPitch];
#pragma unroll
    for (unsigned j = 0; j < (kTriangle ? first + kHeld : kSide); ++j) {
      const Pack<R> other = across[2 * j * kPitch];
#pragma unroll
      for (unsigned k = 0; k < kPackColumns<R>; ++k) {
#pragma unroll
        for (unsigned i = 0; i < kHeld; ++i) {
          if (!kTriangle || first + i >= j) {
            sum_at(first + i, j) += held[i].values[k] * other.values[k];
          }
        }
      }
    }
  }
}

// Computes one thread's part of the products of a region.
class PatchMultiplier {
 public:
  __device__ explicit PatchMultiplier(const Shape& shape)
      : shape_(shape), patch_(Patch::Numbered(quad() >> shape.team_shift, shape)) {}

  template <typename R>
  __device__ __forceinline__ void Multiply(const Pack<R>* staged, Sums<R>& sums) const {
    const unsigned group_start = member() >> shape_.slots_shift << shape_.height_shift;
    const Pack<R>* const down = staged + (group_start + patch_.down) * kPitch;
    const Pack<R>* const across = staged + (group_start + patch_.across) * kPitch;
    if (patch_.is_triangles) {
      MultiplyBands<true>(down, down,
                          [&](unsigned i, unsigned j) -> R& { return sums[(i + 1) * kSide + j]; });
      MultiplyBands<true>(across, across,
                          [&](unsigned i, unsigned j) -> R& { return sums[j * kSide + i]; });
    } else {
      MultiplyBands<false>(down, across,
                           [&](unsigned i, unsigned j) -> R& { return sums[i * kSide + j]; });
    }
  }

  // Adds the whole team's sums to the block's sums, and clears `sums`. If `is_first`, it overwrites
  // the block's sums instead. Every thread of the block must call this.
  //
  // Only one thread writes each of the block's sums, so the order of additions is fixed. atomicAdd
  // is used only because it does not wait for memory.
  template <typename R>
  __device__ __forceinline__ void Flush(Sums<R>& sums, double* of_block, bool is_first) const {
    // The sums pass through shared memory, which can hold half of them at once if R is float.
    constexpr unsigned kAtOnce = kSumCount / 2 * sizeof(float) / sizeof(R);
    constexpr unsigned kSumsPitch = kThreads + 4;
    static_assert(kSumCount % kAtOnce == 0 && sizeof(R) * kAtOnce * kSumsPitch <= kSharedBytes);
    R* const shared = SharedMemory<R>();
    const R* const first_member = shared + threadIdx.x - 4 * member();
    double* const of_team =
        of_block + ((quad() >> shape_.team_shift) * 4 + threadIdx.x % 4) * kSumCount;
#pragma unroll
    for (unsigned first = 0; first < kSumCount; first += kAtOnce) {
#pragma unroll
      for (unsigned k = 0; k < kAtOnce; ++k) {
        shared[k * kSumsPitch + threadIdx.x] = sums[first + k];
        sums[first + k] = 0;
      }
      __syncthreads();
#pragma unroll 1
      for (unsigned k = member(); k < kAtOnce; k += shape_.team) {
        R sum = 0;
#pragma unroll 1
        for (unsigned other = 0; other < shape_.team; other += 2) {
          const R* const two = first_member + k * kSumsPitch + 4 * other;
          sum += two[0] + two[4];
        }
        if (is_first) {
          of_team[first + k] = sum;
        } else {
          atomicAdd(&of_team[first + k], double{sum});
        }
      }
      __syncthreads();
    }
  }

 private:
  __device__ static unsigned quad() { return threadIdx.x / 4; }
  __device__ unsigned member() const { return quad() & (shape_.team - 1); }

  // Neighbouring quads start at neighbouring packs, which lie in different banks.
  template <bool kTriangle, typename R, typename SumAt>
  __device__ __forceinline__ void MultiplyBands(const Pack<R>* down, const Pack<R>* across,
                                                SumAt sum_at) const {
    down += gram::OddDown(threadIdx.x) * kPitch;
    across += gram::OddAcross(threadIdx.x) * kPitch;
    unsigned done = 0;
#pragma unroll 1
    do {
      const unsigned pack = (quad() + done) % kRowPacks;
      MultiplyPacks<kTriangle>(down + pack, across + pack, sum_at);
      done += shape_.slots;
    } while (done < kRowPacks);
  }

  const Shape& shape_;
  Patch patch_;
};

// Neighbouring blocks compute different regions from the same columns, so their loads hit the
// cache.
template <typename T, typename R>
__global__ void __launch_bounds__(kThreads, 1)
    GramKernel(DeviceTile tile, Shape shape, unsigned run_columns, unsigned parts,
               double* block_sums) {
  const unsigned n = tile.count - 1;
  const Region region = Region::Numbered(blockIdx.x % shape.regions, shape);
  const unsigned part = blockIdx.x / shape.regions;  // Each part has at least one run.
  const PatchMultiplier multiplier(shape);
  auto* const staged = SharedMemory<Pack<R>>();

  // Float64 rows leave too few registers to hold a chunk during the multiplication.
  constexpr bool kLoadsAhead = !std::is_same_v<T, double>;
  constexpr bool kTwoSums = std::is_same_v<R, float>;
  Sums<R> recent{};
  Sums<R> earlier{};
  unsigned chunks = 0;
  bool is_first_run = true;

  Cursor cursor(tile, run_columns, part);
  Loader<T, R> loader{};
  if (kLoadsAhead) loader.Load(cursor.ref(), shape, region, n);
  while (!cursor.done(tile)) {
    if (!kLoadsAhead) loader.Load(cursor.ref(), shape, region, n);
    loader.Stage(staged);
    const bool ends_run = cursor.Advance(tile, run_columns, shape.groups * kRowColumns<R>, parts);
    if (kLoadsAhead && !cursor.done(tile)) loader.Load(cursor.ref(), shape, region, n);
    __syncthreads();
    multiplier.Multiply(staged, recent);
    if (kTwoSums && (++chunks == kChunksPerSum || ends_run)) {
      chunks = 0;
#pragma unroll
      for (unsigned k = 0; k < kSumCount; ++k) {
        earlier[k] += recent[k];
        recent[k] = 0;
      }
    }
    __syncthreads();
    if (ends_run) {
      multiplier.Flush(kTwoSums ? earlier : recent,
                       block_sums + size_t{blockIdx.x} * shape.sums_per_block(), is_first_run);
      is_first_run = false;
    }
  }
}

// This many threads share the work of adding up the blocks' sums for one entry.
constexpr unsigned kAdders = 8;
__global__ void AddProductsKernel(const double* block_sums, Shape shape, unsigned n, unsigned parts,
                                  double* triangle) {
  const size_t per_part = size_t{shape.regions} * shape.sums_per_block();
  const unsigned index = ItemIndex() / kAdders;
  const Region region = Region::Numbered(index / shape.sums_per_block(), shape);
  const auto [row, column] = gram::EntryOf(index % shape.sums_per_block(), region, shape);
  if (row >= n || column > row) return;
  double sum = 0;
#pragma unroll 4
  for (unsigned part = threadIdx.x % kAdders; part < parts; part += kAdders) {
    sum += block_sums[part * per_part + index];
  }
  sum = SumOfLanes<kAdders>(sum);
  if (threadIdx.x % kAdders == 0) triangle[size_t{row} * (row + 1) / 2 + column] += sum;
}

// Chooses how many parts the columns are divided into. Each multiprocessor gets one block, because
// its registers hold only one. With many regions, several waves of blocks are used, which leaves
// fewer multiprocessors idle at the end.
unsigned PartsFor(const Shape& shape, size_t positions, const GramSettings& settings) {
  const size_t blocks = settings.multiprocessors * (shape.regions > 8 ? 8 : 1);
  return static_cast<unsigned>(
      std::clamp<size_t>(blocks / shape.regions, 1, BlocksFor(positions, settings.run_columns)));
}

// The second shape has no regions if there is only one panel.
std::array<Shape, 2> ShapesFor(size_t n) {
  return {Shape::OnDiagonal(static_cast<unsigned>(n)),
          Shape::OffDiagonal(static_cast<unsigned>(n))};
}

}  // namespace

size_t GramScratchBytes(size_t n, size_t positions, GramSettings settings) {
  size_t max_sums = 0;
  for (const Shape& shape : ShapesFor(n)) {
    if (shape.regions == 0) continue;
    max_sums = std::max(max_sums, size_t{PartsFor(shape, positions, settings)} * shape.regions *
                                      shape.sums_per_block());
  }
  return max_sums * sizeof(double);
}

cudaError_t AddGram(cudaStream_t stream, DeviceTile tile, GramSettings settings, double* scratch,
                    double* triangle) {
  const unsigned n = tile.count - 1;
  const auto kernel = WithElementType(tile.dtype, [&]<typename T>(T) {
    // The products of float16 values can neither overflow nor vanish in float32.
    using Wide = std::conditional_t<std::is_same_v<T, __half>, float, double>;
    return settings.in_float64 ? GramKernel<T, Wide> : GramKernel<T, Real<T>>;
  });
  for (const Shape& shape : ShapesFor(n)) {
    if (shape.regions == 0) continue;
    const unsigned parts = PartsFor(shape, tile.positions, settings);
    cudaError_t error = Launch(stream, {size_t{shape.regions} * parts, kThreads, kSharedBytes},
                               kernel, tile, shape, settings.run_columns, parts, scratch);
    if (error != cudaSuccess) return error;
    const size_t adders = size_t{shape.regions} * shape.sums_per_block() * kAdders;
    error =
        Launch(stream, {BlocksFor(adders)}, AddProductsKernel, scratch, shape, n, parts, triangle);
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

}  // namespace fedagg::cuda
