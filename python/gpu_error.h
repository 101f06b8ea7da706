#pragma once

#include <stdexcept>

namespace fedagg::python {

// Reaches Python as _native.GpuError.
struct GpuError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace fedagg::python
