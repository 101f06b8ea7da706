#pragma once

#include <nanobind/nanobind.h>

namespace fedagg::python {

// Adds the class Server, which runs a server on a thread of its own for serve and simulate.
void BindServer(nanobind::module_& module);

}  // namespace fedagg::python
