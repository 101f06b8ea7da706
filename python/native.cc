// The extension module that `import fedagg` loads. It has the hardware probe and, unless the build
// is client-only, the aggregator. _native.pyi declares its types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>

#include "client/probe/probe.h"
#include "core/base/overloaded.h"
#include "core/tensor/safetensors.h"
#include "python/aggregator.h"
#include "python/gil.h"
#include "python/gpu_error.h"

namespace fedagg::python {
namespace {

namespace nb = nanobind;

using Property = std::variant<bool, int64_t, uint64_t, double, std::string>;

std::map<std::string, Property> HardwareProperties() {
  std::map<std::string, Property> properties;
  for (const auto& [key, value] : ProbeHardware()) {
    properties[key] =
        std::visit(Overloaded{[](const Blob& blob) { return Property(blob.bytes); },
                              [](const Numbers& list) { return Property(ToString(list)); },
                              [](const auto& held) { return Property(held); }},
                   value);
  }
  return properties;
}

void Bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // Objects that a daemon thread holds at exit are never freed.
  module.attr("VERSION") = FEDAGG_VERSION;
  module.attr("CLIENT_ONLY") = FEDAGG_CLIENT_ONLY != 0;
  module.attr("ORDER_ADVICE") = std::string(kOrderAdvice);
  module.def("hardware_properties", HardwareProperties, nb::call_guard<GilRelease>());
  const nb::exception<GpuError> gpu_error(module, "GpuError", PyExc_RuntimeError);
#if !FEDAGG_CLIENT_ONLY
  BindAggregator(module);
#endif
}

}  // namespace
}  // namespace fedagg::python

NB_MODULE(_native, module) { fedagg::python::Bind(module); }  // NOLINT: nanobind's own code.
