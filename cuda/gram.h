#pragma once

#include "core/backend/symmetric_matrix.h"
#include "cuda/engine.h"

// Backend::Gram and Backend::Norms. Each lane keeps its own totals, which are added at the end.
namespace fedagg::cuda {

Status AddGram(Engine& engine, const MixedRows& rows, SymmetricMatrix& sums);
Status AddNorms(Engine& engine, const MixedRows& rows, std::span<double> sums);

}  // namespace fedagg::cuda
