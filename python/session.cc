#include "python/session.h"

#include <nanobind/stl/chrono.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>

#include "client/client.h"
#include "core/text/text.h"
#include "python/client_thread.h"
#include "python/gil.h"
#include "python/messages.h"

namespace fedagg::python {
namespace {

// Returns the name of the adapter's method to call, and its arguments.
nb::tuple ToCall(Request request) {
  using enum Request::Kind;
  if (request.kind == kPlan) return nb::make_tuple("plan", nb::tuple());
  if (!request.model) {
    return nb::make_tuple(request.kind == kProperties ? "properties" : "parameters", nb::tuple());
  }
  const nb::tuple model = ToPython(*std::move(request.model));
  if (request.kind == kOnModel) {
    return nb::make_tuple(
        "on_model",
        nb::make_tuple(model, request.info.round, request.info.is_final, request.info.record_hash));
  }
  return nb::make_tuple(request.kind == kFit ? "fit" : "evaluate",
                        nb::make_tuple(model, ToPython(request.config)));
}

// The adapter answers with None if the user's client lacks the method, and with a string if the
// call failed.
Result<Response> ToResponse(Request::Kind kind, nb::handle answer) {
  using enum Request::Kind;
  if (answer.is_none()) return Unimplemented();
  if (nb::isinstance<nb::str>(answer)) return Error{nb::cast<std::string>(answer)};
  if (kind == kProperties || kind == kPlan)
    return Response{.values = FromPython(FEDAGG_TRY(CastAnswer<Values>(answer)))};
  if (kind == kParameters) {
    const Tensors tensors = FEDAGG_TRY(CastAnswer<Tensors>(answer));
    return Response{.model = FEDAGG_TRY(FromPython(tensors))};
  }
  if (kind == kFit) {
    const auto [tensors, examples, metrics] = FEDAGG_TRY(CastAnswer<FitAnswer>(answer));
    Model trained = FEDAGG_TRY(FromPython(tensors));
    return Response{
        .model = std::move(trained), .examples = examples, .values = FromPython(metrics)};
  }
  if (kind == kEvaluate) {
    const auto [loss, examples, metrics] = FEDAGG_TRY(CastAnswer<EvaluationAnswer>(answer));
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
    app_settings_ = std::move(request->app_settings);
    return ToCall(*std::move(request));
  }

  void Answer(nb::handle answer) { thread_.Respond(ToResponse(kind_, answer)); }

  void Close() {
    const GilRelease unlocked;
    thread_.Close();
  }

  Values app_settings() const { return ToPython(app_settings_); }
  bool ended() const { return thread_.outcome().has_value(); }

  std::optional<Error> error() const {
    const std::optional<Status> outcome = thread_.outcome();
    return outcome && !outcome->ok() ? std::optional(outcome->error()) : std::nullopt;
  }

 private:
  ClientThread thread_;
  Request::Kind kind_ = Request::Kind::kProperties;  // The kind of the latest call.
  ScalarMap app_settings_;                           // The settings that came with it.
};

}  // namespace

void BindSession(nb::module_& module) {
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
      .def_rw("secure_aggregation", &ClientOptions::secure_aggregation)
      .def_rw("min_cohort", &ClientOptions::min_cohort)
      .def_rw("connect_timeout", &ClientOptions::connect_timeout)
      .def_rw("reconnect_timeout", &ClientOptions::reconnect_timeout);
  nb::class_<Session>(module, "Session")
      .def(nb::init<ClientOptions, bool>())
      .def("next_call", &Session::NextCall)
      .def("answer", &Session::Answer, nb::arg().none())
      .def("close", &Session::Close)
      .def_prop_ro("app_settings", &Session::app_settings)
      .def_prop_ro("ended", &Session::ended)
      .def_prop_ro("error", &Session::error);
}

}  // namespace fedagg::python
