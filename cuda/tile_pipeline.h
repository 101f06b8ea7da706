#pragma once

#include <functional>

#include "core/backend/rows.h"
#include "cuda/kernels/kernels.h"
#include "cuda/mirrors.h"

namespace fedagg::cuda {

// Some columns of a job, ready on a lane's stream. The lane's device is current.
struct Piece {
  cudaStream_t stream() const { return lane.stream.get(); }

  Lane& lane;
  size_t shard;
  Columns columns;
  DeviceTile tile;  // Already mixed.
  DeviceRow out;
};

// One pass over some rows, of which there may be none.
struct Job {
  MixedRows rows;
  std::byte* out = nullptr;
  Bytes constants;                // Put in each lane's. Not for mixed rows, whose mixes go there.
  size_t scratch_per_column = 0;  // Of each lane's scratch, for a whole number of kColumnStep.

  // If given, called for each lane that will be used, before any work: the place to allocate.
  std::function<Status(Lane& lane, const Device& device, size_t most_columns)> prepare;
  std::function<Status(const Piece&)> work;
};

// Gives each device its share of the columns. Rows that are there already are used in place. The
// others stream through a fixed ring in tiles, so that inputs of any size fit: the host fills one
// lane while the device works on the other. The devices are idle on return, also after an error.
Status Run(Devices& devices, const Mirrors& mirrors, const Job& job);

}  // namespace fedagg::cuda
