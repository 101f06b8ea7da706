#pragma once

#include "cuda/kernels/sort_keys.cuh"

namespace fedagg::cuda {

// Writes the mean of a window of sorted columns.
struct WindowMean {
  // sorted[rank] must give the keys of the column at `ref`. For a Pair, the keys also cover the
  // next column. A team of kTeam neighbouring threads calls this, and `member` is the caller's
  // index in the team.
  template <unsigned kTeam, typename Key, typename Sorted>
  __device__ void Write(const Sorted& sorted, const DeviceTile& tile, const ColumnRef& ref,
                        unsigned member) const {
    const unsigned n = tile.count;
    const auto count = static_cast<unsigned>(window.count);
    for (unsigned which = 0; which < kKeyColumns<Key> && ref.Plus(which).is_inside(); ++which) {
      const auto value = [&](unsigned rank) { return ValueOf(sorted[rank], tile.dtype, which); };
      const unsigned first =
          window.kind == Window::kMiddle ? (n - count) / 2 : NearestMedian(value, n, count);
      const bool finite = std::isfinite(value(0)) && std::isfinite(value(n - 1));
      if (!std::is_same_v<Key, double> && count <= 2 && out.dtype == tile.dtype) {
        const float mean = MeanOfTwo(static_cast<float>(value(first)),
                                     static_cast<float>(value(first + count - 1)));
        if (member == 0) StoreFloat(finite ? mean : HUGE_VALF, ref.Plus(which));
        continue;
      }
      double sum = 0;
      for (unsigned rank = first + member; rank < first + count; rank += kTeam) {
        sum += scale * value(rank);
      }
      sum = SumOfLanes<kTeam>(sum);
      // Rounding errors could move the mean of doubles outside the window, so clamp it.
      const double mean = std::fmin(std::fmax(sum / (scale * count), double{value(first)}),
                                    double{value(first + count - 1)});
      if (member == 0) Store(finite ? mean : HUGE_VAL, ref.Plus(which), out);
    }
  }

  // Returns the first rank of the `count` values nearest to the median. A window should move up
  // while the value that would enter is nearer than the value that would leave. A binary search
  // finds where that ends.
  template <typename Value>
  __device__ static unsigned NearestMedian(Value value, unsigned n, unsigned count) {
    unsigned first = 0;
    for (unsigned last = n - count; first < last;) {
      const unsigned middle = (first + last) / 2;
      if (value(middle + count) - value(n / 2) < value((n - 1) / 2) - value(middle)) {
        first = middle + 1;
      } else {
        last = middle;
      }
    }
    return first;
  }

  // Gives the same result as float64 arithmetic, but is cheaper. Halving a sum is exact unless the
  // sum is tiny, and a tiny sum is itself exact. For two 16-bit inputs, rounding first to float and
  // then to 16 bits gives the same result as rounding once.
  __device__ static float MeanOfTwo(float a, float b) {
    const float sum = a + b;
    return std::isfinite(sum) ? sum / 2 : a / 2 + b / 2;
  }

  __device__ void StoreFloat(float value, const ColumnRef& ref) const {
    WithElementType(out.dtype, [&]<typename T>(T) { StoreValue(static_cast<T>(value), ref, out); });
  }

  Window window;
  double scale;  // Keeps a sum of doubles from overflowing. It is a power of two, so exact.
  DeviceOutput out;
};

// A column with up to this many rows is sorted by one thread, which has 255 registers of 4 bytes.
template <typename Key>
inline constexpr unsigned kMaxShortRows = 512 / sizeof(Key);

cudaError_t SortShortColumns(cudaStream_t stream, DeviceTile tile, WindowMean mean);

}  // namespace fedagg::cuda
