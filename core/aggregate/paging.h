#pragma once

#include <memory>

#include "core/backend/backend.h"
#include "core/update/update_store.h"

namespace fedagg {

struct Paging {
  size_t window_bytes = size_t{16} << 20;
  // Splitting a sum into windows changes its last bits. So a run that must be exactly repeatable
  // always uses windows, even if no row is spilled.
  bool always = false;
};

// Wraps `backend` so that it reads rows one window of columns at a time, and evicts the store's
// spilled updates after each window. Any number of spilled updates then take about one window of
// memory. `backend` must outlive the result.
std::unique_ptr<Backend> Paged(Backend& backend, std::shared_ptr<const UpdateStore> store,
                               Paging paging);

}  // namespace fedagg
