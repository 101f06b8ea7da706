// The extension behind start_client, apart from the other so that aggregating loads no gRPC.
// _session.pyi gives the types.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/chrono.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <exception>

#include "client/client.h"
#include "core/base/overloaded.h"
#include "core/base/text.h"
#include "core/tensor/safetensors.h"
#include "python/values.h"

namespace fedagg::python {
namespace {

namespace nb = nanobind;

using Value = std::variant<bool, int64_t, uint64_t, double, nb::bytes, std::string, Numbers>;
using Values = std::map<std::string, Value>;
using RawArray = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Tensors = std::tuple<Layout, std::vector<RawArray>>;

ScalarMap FromPython(const Values& values) {
  const Overloaded convert{
      [](const nb::bytes& bytes) -> Scalar { return Blob{{bytes.c_str(), bytes.size()}}; },
      [](const auto& held) -> Scalar { return held; }};
  ScalarMap scalars;
  for (const auto& [key, value] : values) scalars[key] = std::visit(convert, value);
  return scalars;
}

Values ToPython(const ScalarMap& scalars) {
  const Overloaded convert{
      [](const Blob& blob) -> Value { return nb::bytes(blob.bytes.data(), blob.bytes.size()); },
      [](const auto& held) -> Value { return held; }};
  Values values;
  for (const auto& [key, scalar] : scalars) values[key] = std::visit(convert, scalar);
  return values;
}

Result<Model> FromPython(const Tensors& tensors) {
  const auto& [layout, arrays] = tensors;
  const auto schema = FEDAGG_TRY(ToSchema(layout));
  Model model = FEDAGG_TRY(Model::Allocate(schema));
  for (size_t i = 0; i < layout.size(); ++i) {
    const std::span<std::byte> place = model.tensor(i);
    if (arrays.at(i).size() != place.size()) return Fail("tensor {} is not of its shape's size", i);
    if (!place.empty()) std::memcpy(place.data(), arrays[i].data(), place.size());
  }
  return model;
}

// The tensors, and whether they have an order. The arrays own the model between them.
nb::tuple ToPython(Model taken) {
  Model& model = *new Model(std::move(taken));
  const nb::capsule owner(&model, [](void* held) noexcept { delete static_cast<Model*>(held); });
  nb::list tensors;
  for (size_t i = 0; const auto& [name, type] : model.schema().tensors()) {
    const std::span<std::byte> bytes = model.tensor(i++);
    tensors.append(
        nb::make_tuple(name, std::string(NameOf(type.dtype)), type.shape,
                       nb::ndarray<nb::numpy, uint8_t>(bytes.data(), {bytes.size()}, owner)));
  }
  return nb::make_tuple(tensors, model.schema().ordered());
}

// Python code may keep or change what it is given.
Model CopyOf(const Model& model) { return ValueOf<std::runtime_error>(model.Copy()); }

// Calls the adapter in _client.py, whose methods return None for what the user has not written and
// a string for what failed. Whatever they raise, such as KeyboardInterrupt, ends the session.
class PythonClient final : public Client {
 public:
  explicit PythonClient(nb::handle adapter) : adapter_(adapter) {}

  Result<ScalarMap> Properties() override {
    const nb::gil_scoped_acquire locked;
    return FromPython(FEDAGG_TRY(Call<Values>("properties")));
  }

  Result<Model> Parameters() override {
    const nb::gil_scoped_acquire locked;
    return FromPython(FEDAGG_TRY(Call<Tensors>("parameters")));
  }

  Result<FitResult> Fit(Model model, const ScalarMap& config) override {
    const nb::gil_scoped_acquire locked;
    const auto [tensors, examples, metrics] = FEDAGG_TRY(Call<std::tuple<Tensors, int64_t, Values>>(
        "fit", ToPython(std::move(model)), ToPython(config)));
    Model trained = FEDAGG_TRY(FromPython(tensors));
    return FitResult{std::move(trained), examples, FromPython(metrics)};
  }

  Result<Evaluation> Evaluate(const Model& model, const ScalarMap& config) override {
    const nb::gil_scoped_acquire locked;
    const auto [loss, examples, metrics] = FEDAGG_TRY(Call<std::tuple<double, int64_t, Values>>(
        "evaluate", ToPython(CopyOf(model)), ToPython(config)));
    return Evaluation{loss, examples, FromPython(metrics)};
  }

  void OnModel(const Model& model, ModelInfo info) {
    const nb::gil_scoped_acquire locked;
    ValueOf<std::runtime_error>(
        Call<bool>("on_model", ToPython(CopyOf(model)), info.round, info.is_final));
  }

  bool KeepGoing() {
    const nb::gil_scoped_acquire locked;
    if (!raised_ && PyErr_CheckSignals() != 0)
      raised_ = std::make_exception_ptr(nb::python_error());
    return !raised_;
  }

  void RaiseWhatWasRaised() const {
    if (raised_) std::rethrow_exception(raised_);
  }

 private:
  template <typename T, typename... Arguments>
  Result<T> Call(const char* method, Arguments&&... arguments) {
    try {
      const nb::object answer = adapter_.attr(method)(std::forward<Arguments>(arguments)...);
      if (answer.is_none()) return Unimplemented();
      if (nb::isinstance<nb::str>(answer)) return Error{nb::cast<std::string>(answer)};
      return nb::cast<T>(answer);
    } catch (const nb::python_error&) {
      raised_ = std::current_exception();
      return Fail("it was interrupted");
    }
  }

  nb::handle adapter_;
  std::exception_ptr raised_;
};

// Nothing if it ends well.
std::optional<Error> Run(ClientOptions options, nb::handle adapter, bool wants_models) {
  ValueOf(CheckOptions(options));
  PythonClient client(adapter);
  options.named = true;  // The adapter fails a task whose model it cannot match.
  options.keep_going = [&] { return client.KeepGoing(); };
  if (wants_models) {
    options.on_model = [&](const Model& model, ModelInfo info) { client.OnModel(model, info); };
  }
  const Status outcome = [&] {
    const nb::gil_scoped_release unlocked;
    return RunClient(options, client);
  }();
  client.RaiseWhatWasRaised();
  return outcome.ok() ? std::nullopt : std::optional(outcome.error());
}

void Bind(nb::module_& module) {
  nb::class_<Error>(module, "Error")
      .def_prop_ro("message", [](const Error& error) { return Printable(error.message); })
      .def_prop_ro("turned_away",
                   [](const Error& error) { return error.code == ErrorCode::kTurnedAway; })
      .def_prop_ro("run_failed",
                   [](const Error& error) { return error.code == ErrorCode::kRunFailed; });
  nb::class_<ClientOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("server", &ClientOptions::server)
      .def_rw("name", &ClientOptions::name)
      .def_rw("tls", &ClientOptions::tls)
      .def_rw("ca", &ClientOptions::ca)
      .def_rw("certificate", &ClientOptions::certificate)
      .def_rw("key", &ClientOptions::key)
      .def_rw("token", &ClientOptions::token)
      .def_rw("insecure", &ClientOptions::insecure)
      .def_rw("run_id", &ClientOptions::run_id)
      .def_rw("mqtt_password", &ClientOptions::mqtt_password)
      .def_rw("s3", &ClientOptions::s3)
      .def_rw("s3_ca", &ClientOptions::s3_ca)
      .def_rw("connect_timeout", &ClientOptions::connect_timeout)
      .def_rw("reconnect_timeout", &ClientOptions::reconnect_timeout);
  module.attr("ORDER_ADVICE") = std::string(kOrderAdvice);
  module.def("run", Run);
}

}  // namespace
}  // namespace fedagg::python

NB_MODULE(_session, module) { fedagg::python::Bind(module); }  // NOLINT: nanobind's own code.
