// The extension behind the package. The Python side checks and flattens what users pass; this side
// checks only what memory safety needs. _native.pyi gives the types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <mutex>
#include <stdexcept>

#include "client/probe/probe.h"
#include "core/aggregate/screening.h"
#include "core/backend/cpu/cpu_backend.h"
#include "core/backend/loader.h"
#include "core/base/overloaded.h"
#include "core/update/match.h"
#include "python/gil.h"
#include "python/gpu_turn.h"
#include "python/loans.h"
#include "python/values.h"

namespace fedagg::python {
namespace {

using Value = std::variant<bool, int64_t, uint64_t, double, std::string>;
using Values = std::map<std::string, Value>;

struct GpuError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

ScalarMap ToScalars(const Values& values) {
  ScalarMap scalars;
  for (const auto& [key, value] : values) {
    scalars[key] = std::visit([](const auto& held) { return Scalar(held); }, value);
  }
  return scalars;
}

bool MayStandForByName(const std::string& sent, const std::string& own) {
  const Result<DType> from = ToDType(sent);
  const Result<DType> to = ToDType(own);
  return from.ok() && to.ok() && MayStandFor(*from, *to);
}

class Aggregator {
 public:
  // A name, a weight, the arrays, and their dtypes unless all are the layout's.
  using Update = std::tuple<std::string, double, nb::list, std::vector<std::string>>;

  Aggregator(std::string rule, std::optional<size_t> byzantine, const Values& options,
             std::vector<std::string> pre, std::string optimizer, const Values& optimizer_options,
             BufferList buffers, bool single_round, const std::string& backend, std::string modules)
      : modules_(std::move(modules)) {
    Method method = ValueOf(Method::Make({.rule = std::move(rule),
                                          .byzantine = byzantine,
                                          .options = ToScalars(options),
                                          .pre = std::move(pre),
                                          .optimizer = std::move(optimizer),
                                          .optimizer_options = ToScalars(optimizer_options),
                                          .buffers = std::move(buffers),
                                          .single_round = single_round,
                                          .byzantine_spelling = "byzantine=F",
                                          .buffers_spelling = "buffers=\"{}\""}));
    if (ValueOf(ParseBackendChoice(backend).In("backend")) == BackendChoice::kCuda) {
      ValueOf<GpuError>(FindCudaModule(modules_).In("cannot use CUDA"));
    }
    aggregation_.emplace(std::move(method), *cpu_);
  }

  const Method& method() const { return aggregation_->method(); }

  nb::tuple Run(const Layout& layout, const std::vector<Update>& updates,
                const std::optional<nb::list>& reference, bool are_steps, std::vector<bool> buffers,
                const nb::list& out, bool explain, std::optional<int> gpu) {
    const auto schema = ValueOf(ToSchema(layout));
    if (layout.empty()) throw std::invalid_argument("the model has no tensors");
    if (!buffers.empty() && buffers.size() != layout.size())
      throw std::invalid_argument("the model's tensors are not those of earlier rounds");
    Loans loans(*schema);
    RawRound round{.schema = *schema,
                   .are_steps = are_steps,
                   .buffers = std::move(buffers),
                   .explain = explain};
    for (const auto& [name, weight, arrays, dtype_names] : updates) {
      std::vector<DType> dtypes;
      for (const std::string& dtype : dtype_names) dtypes.push_back(ValueOf(ToDType(dtype)));
      round.updates.push_back({name, weight, loans.Read(arrays, dtypes), dtypes});
    }
    if (reference) round.reference = loans.Read(*reference);
    const std::vector<std::byte*> outputs = loans.Write(out);
    if (loans.any_on_gpu() && !gpu) throw std::invalid_argument("the CPU was given a GPU's array");

    const auto [left_out, verdict, chosen] = [&] {
      const GilRelease unlocked;
      const std::lock_guard one_at_a_time(mutex_);
      return gpu ? RunOnGpu(*gpu, round, outputs, loans.any_on_gpu()) : RunOnCpu(round, outputs);
    }();
    return nb::make_tuple(verdict.kept, verdict.scores, left_out, chosen,
                          method().WarningsFor(*schema, chosen));
  }

 private:
  Screened RunOnCpu(const RawRound& round, std::span<std::byte* const> out) {
    aggregation_->MoveTo(*cpu_);
    return ValueOf(ScreenAndAggregate(*aggregation_, round, out));
  }

  Screened RunOnGpu(int device, const RawRound& round, std::span<std::byte* const> out,
                    bool shared) {
    GpuTurn turn(device);
    Backend& backend = *ValueOf<GpuError>(turn.Open(modules_).In("cannot use CUDA"));
    Accelerator& gpu = *backend.accelerator();
    gpu.TakeTrouble();
    // The arrays' library may still be writing them, on any of its streams.
    if (shared) ValueOf<GpuError>(gpu.WaitForDevices());
    aggregation_->MoveTo(backend);
    Result<Screened> screened = ScreenAndAggregate(*aggregation_, round, out);
    return gpu.TakeTrouble() == Trouble::kNone ? ValueOf(std::move(screened))
                                               : ValueOf<GpuError>(std::move(screened));
  }

  std::string modules_;
  std::unique_ptr<Backend> cpu_ = MakeCpuBackend();
  std::mutex mutex_;
  std::optional<Aggregation> aggregation_;  // Guarded by mutex_, but for its method.
};

Values HardwareProperties() {
  Values properties;
  for (const auto& [key, value] : ProbeHardware()) {
    properties[key] =
        std::visit(Overloaded{[](const Blob& blob) { return Value(blob.bytes); },
                              [](const Numbers& list) { return Value(ToString(list)); },
                              [](const auto& held) { return Value(held); }},
                   value);
  }
  return properties;
}

void Bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // What a daemon thread holds at exit is never freed.
  module.attr("VERSION") = FEDAGG_VERSION;
  module.def("hardware_properties", HardwareProperties, nb::call_guard<GilRelease>());
  module.def("may_stand_for", MayStandForByName);
  const nb::exception<GpuError> gpu_error(module, "GpuError", PyExc_RuntimeError);
  nb::class_<GpuArray>(module, "GpuArray").def(nb::init<nb::ndarray<nb::ro>>());
  nb::class_<Aggregator>(module, "Aggregator")
      .def(
          nb::init<std::string, std::optional<size_t>, const Values&, std::vector<std::string>,
                   std::string, const Values&, BufferList, bool, const std::string&, std::string>(),
          nb::arg("rule"), nb::arg("byzantine").none(), nb::arg("options"), nb::arg("pre"),
          nb::arg("optimizer"), nb::arg("optimizer_options"), nb::arg("buffers").none(),
          nb::arg("single_round"), nb::arg("backend"), nb::arg("modules"))
      .def_prop_ro("description", [](const Aggregator& self) { return self.method().Describe(); })
      .def_prop_ro("warnings", [](const Aggregator& self) { return self.method().warnings; })
      .def_prop_ro("least_updates",
                   [](const Aggregator& self) { return self.method().LeastUpdates(); })
      .def("run", &Aggregator::Run, nb::arg("layout"), nb::arg("updates"),
           nb::arg("reference").none(), nb::arg("are_steps"), nb::arg("buffers"), nb::arg("out"),
           nb::arg("explain"), nb::arg("gpu").none());
}

}  // namespace
}  // namespace fedagg::python

NB_MODULE(_native, module) { fedagg::python::Bind(module); }  // NOLINT: nanobind's own code.
