#pragma once

#include <nanobind/nanobind.h>

namespace fedagg::python {

// Adds the classes behind fedagg.Aggregator to the module. They read ordinary arrays directly. The
// Python code converts other arrays, and writes the error messages for models that do not match.
void BindAggregator(nanobind::module_& module);

}  // namespace fedagg::python
