#pragma once

#include <nanobind/nanobind.h>

namespace fedagg::python {

// Adds the classes behind start_client to the module.
void BindSession(nanobind::module_& module);

}  // namespace fedagg::python
