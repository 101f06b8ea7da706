#pragma once

#include <memory>

#include "core/backend/backend.h"
#include "core/update/update_store.h"

namespace fedagg {

struct Paging {
  size_t window_bytes = size_t{16} << 20;
  // Cutting a sum over columns changes its last bits, so a run that must repeat exactly cuts it
  // whether or not any row happens to be spilled.
  bool always = false;
};

// `backend`, reading rows a window of columns at a time and evicting the store's spilled ones after
// each, so that however many there are they take about one window of memory. `backend` must
// outlive the result.
std::unique_ptr<Backend> Paged(Backend& backend, std::shared_ptr<const UpdateStore> store,
                               Paging paging);

}  // namespace fedagg
