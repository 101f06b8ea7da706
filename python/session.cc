// The extension module behind start_client. It is separate from _native, so that aggregating does
// not load gRPC. _session.pyi declares its types.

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

#include "client/client.h"
#include "core/base/large_copy.h"
#include "core/base/overloaded.h"
#include "core/tensor/safetensors.h"
#include "core/text/text.h"
#include "python/client_thread.h"
#include "python/gil.h"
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
    const std::span<std::byte> destination = model.tensor(i);
    if (arrays.at(i).size() != destination.size())
      return Fail("tensor {} is not of its shape's size", i);
    const Bytes values = std::as_bytes(std::span(arrays[i].data(), arrays[i].size()));
    CopyPart(Rope({&values, 1}), destination, schema->byte_size());
  }
  return model;
}

// Returns the tensors, and whether they have an order. The arrays share ownership of the model.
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

// Returns the name of the adapter's method to call, and its arguments.
nb::tuple ToPython(Request request) {
  using enum Request::Kind;
  if (!request.model) {
    return nb::make_tuple(request.kind == kProperties ? "properties" : "parameters", nb::tuple());
  }
  const nb::tuple model = ToPython(*std::move(request.model));
  if (request.kind == kOnModel) {
    return nb::make_tuple("on_model",
                          nb::make_tuple(model, request.info.round, request.info.is_final));
  }
  return nb::make_tuple(request.kind == kFit ? "fit" : "evaluate",
                        nb::make_tuple(model, ToPython(request.config)));
}

template <typename T>
Result<T> Cast(nb::handle answer) {
  if (T value; nb::try_cast(answer, value)) return value;
  return Fail("its answer has a name or a value that cannot be sent");
}

// The adapter answers with None if the user's client lacks the method, and with a string if the
// call failed.
Result<Response> ToResponse(Request::Kind kind, nb::handle answer) {
  using enum Request::Kind;
  if (answer.is_none()) return Unimplemented();
  if (nb::isinstance<nb::str>(answer)) return Error{nb::cast<std::string>(answer)};
  if (kind == kProperties) return Response{.values = FromPython(FEDAGG_TRY(Cast<Values>(answer)))};
  if (kind == kParameters) {
    const Tensors tensors = FEDAGG_TRY(Cast<Tensors>(answer));
    return Response{.model = FEDAGG_TRY(FromPython(tensors))};
  }
  if (kind == kFit) {
    const auto [tensors, examples, metrics] =
        FEDAGG_TRY(Cast<std::tuple<Tensors, int64_t, Values>>(answer));
    Model trained = FEDAGG_TRY(FromPython(tensors));
    return Response{
        .model = std::move(trained), .examples = examples, .values = FromPython(metrics)};
  }
  if (kind == kEvaluate) {
    const auto [loss, examples, metrics] =
        FEDAGG_TRY(Cast<std::tuple<double, int64_t, Values>>(answer));
    return Response{.loss = loss, .examples = examples, .values = FromPython(metrics)};
  }
  return Response();
}

ClientOptions Checked(ClientOptions options) {
  ValueOf(CheckOptions(options));
  options.named = true;  // The adapter itself fails a task whose model it cannot match.
  return options;
}

// A connection to a server. _client.py takes each call from the session, and passes the answer
// back.
class Session {
 public:
  Session(ClientOptions options, bool wants_models)
      : thread_(Checked(std::move(options)), wants_models) {}

  // Waits at most 100 ms for a call, so that Python can handle signals.
  std::optional<nb::tuple> NextCall() {
    std::optional<Request> request = [this] {
      const GilRelease unlocked;
      return thread_.NextRequest(Clock::now() + std::chrono::milliseconds(100));
    }();
    if (!request) return std::nullopt;
    kind_ = request->kind;
    return ToPython(*std::move(request));
  }

  void Answer(nb::handle answer) { thread_.Respond(ToResponse(kind_, answer)); }

  void Close() {
    const GilRelease unlocked;
    thread_.Close();
  }

  bool ended() const { return thread_.outcome().has_value(); }

  std::optional<Error> error() const {
    const std::optional<Status> outcome = thread_.outcome();
    return outcome && !outcome->ok() ? std::optional(outcome->error()) : std::nullopt;
  }

 private:
  ClientThread thread_;
  Request::Kind kind_ = Request::Kind::kProperties;  // The kind of the latest call.
};

void Bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // Objects that a daemon thread holds at exit are never freed.
  nb::class_<Error>(module, "Error")
      .def_prop_ro("message", [](const Error& error) { return EscapeControl(error.message); })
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
      .def_rw("share_errors", &ClientOptions::share_errors)
      .def_rw("connect_timeout", &ClientOptions::connect_timeout)
      .def_rw("reconnect_timeout", &ClientOptions::reconnect_timeout);
  module.attr("ORDER_ADVICE") = std::string(kOrderAdvice);
  nb::class_<Session>(module, "Session")
      .def(nb::init<ClientOptions, bool>())
      .def("next_call", &Session::NextCall)
      .def("answer", &Session::Answer, nb::arg().none())
      .def("close", &Session::Close)
      .def_prop_ro("ended", &Session::ended)
      .def_prop_ro("error", &Session::error);
}

}  // namespace
}  // namespace fedagg::python

NB_MODULE(_session, module) { fedagg::python::Bind(module); }  // NOLINT: nanobind's own code.
