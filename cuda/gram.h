#pragma once

#include "core/backend/rows.h"
#include "core/backend/symmetric_matrix.h"
#include "cuda/engine.h"

// Implements Backend::Gram and Backend::Norms. Each stream slot keeps its own totals on its device.
// The totals are added on the device at the end, so that the host needs only one download.
namespace fedagg::cuda {

Status AddGram(Engine& engine, RowSegments segments, const Mixing* mixing, SymmetricMatrix& sums);
Status AddNorms(Engine& engine, RowSegments segments, const Mixing* mixing, std::span<double> sums);

}  // namespace fedagg::cuda
