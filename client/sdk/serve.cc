#include "client/sdk/serve.h"

#include <cxxabi.h>

#include <cstdlib>
#include <exception>
#include <typeinfo>
#include <utility>

#include "client/probe/probe.h"
#include "client/sdk/connection.h"
#include "client/sdk/secure_session.h"
#include "core/base/buffer_cache.h"
#include "core/base/releaser.h"
#include "core/log/log.h"
#include "core/system/heap.h"
#include "core/text/text.h"
#include "core/text/units.h"
#include "proto/limits.h"
#include "proto/native/codec.h"

namespace fedagg::sdk {
namespace {

using v1::Task;

constexpr Duration kPollInterval = std::chrono::milliseconds(100);

std::string NameOf(const std::type_info& type) {
  const std::unique_ptr<char, Releaser<std::free>> name(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr));
  return name != nullptr ? name.get() : type.name();
}

// The result of a call to the user's code. An exception becomes an error.
template <typename T>
struct CallResult {
  Result<T> result;
  std::string error_kind = "an error";  // What the server sees if the error's text is private.
};

template <typename T>
CallResult<T> CallUserCode(const std::function<Result<T>()>& call) {
  try {
    return {call()};
  } catch (const std::exception& exception) {
    return {Error{exception.what()}, NameOf(typeid(exception))};
  } catch (...) {
    return {Fail("it threw something that is no std::exception"), "an exception"};
  }
}

ScalarMap PropertiesOf(Client& client) {
  Result<ScalarMap> own = CallUserCode<ScalarMap>([&] { return client.Properties(); }).result;
  if (!own.ok()) LogWarning("telling only the hardware's properties: {}", own.error().message);
  ScalarMap properties = own.ok() ? *std::move(own) : ScalarMap();
  properties.erase(kTokenProperty);
  const auto named = properties.find("gpu_index");
  const auto* gpu = named != properties.end() ? std::get_if<int64_t>(&named->second) : nullptr;
  properties.merge(ProbeHardware(gpu != nullptr ? std::optional(*gpu) : std::nullopt));
  return properties;
}

// If no patch can be made, the answer stays whole. That happens when the model has another layout
// or values that are not finite, and the server then accepts it or says exactly what is wrong.
void ReplaceWithPatch(const Job& job, Outcome& outcome) {
  const TensorViews trained = TensorViews::Of(*outcome.model);
  Result<Model> patch = EncodePatch(*job.format, *job.model, trained, Rounding::kUnbiased);
  if (!patch.ok()) return;
  outcome.model = std::make_shared<Model>(*std::move(patch));
  outcome.answer.set_is_patch(true);
  outcome.answer.set_base_checksum(ModelChecksums::Of(*job.model, *job.format).all);
}

Result<Outcome> RunJob(const Job& job, Client& client) {
  Outcome outcome;
  v1::Answer& answer = outcome.answer;
  ScalarMap values;
  client.OnAppSettings(job.key.app);
  if (job.key.kind == Task::PROPERTIES) {
    values = PropertiesOf(client);
  } else if (job.key.kind == Task::PLAN) {
    values = FEDAGG_TRY(client.Plan());
  } else if (job.key.kind == Task::PARAMETERS) {
    outcome.model = std::make_shared<Model>(FEDAGG_TRY(client.Parameters()));
  } else if (job.key.kind == Task::FIT) {
    Model start = job.format || job.secure ? FEDAGG_TRY(job.model->Copy()) : std::move(*job.model);
    FitResult result = FEDAGG_TRY(client.Fit(std::move(start), job.key.config));
    outcome.model = std::make_shared<Model>(std::move(result.model));
    if (job.format) {
      answer.set_warning(native::ToText(
          DescribeChangeOfFrozen(*job.format, *job.model, TensorViews::Of(*outcome.model))));
    }
    if (job.format && !job.secure) ReplaceWithPatch(job, outcome);
    answer.set_examples(result.examples);
    values = std::move(result.metrics);
  } else if (job.key.kind == Task::EVALUATE) {
    Evaluation result = FEDAGG_TRY(client.Evaluate(*job.model, job.key.config));
    answer.set_loss(result.loss);
    answer.set_without_loss(!result.has_loss);
    answer.set_examples(result.examples);
    values = std::move(result.metrics);
  } else if (job.key.kind != Task::SYNC) {
    return Unimplemented();
  }
  native::ToProto(values, *answer.mutable_values());
  // A message over the limits would break the stream. It is better to lose a metric than the
  // update.
  if (const auto dropped = native::DropOversized(*answer.mutable_values()); !dropped.empty()) {
    answer.set_warning(native::ToText(
        fmt::format("dropped '{}'{}, as the values of one answer are limited to {} keys of {} "
                    "bytes and {} in all",
                    Truncate(dropped.front(), 64),
                    dropped.size() > 1 ? fmt::format(" and {} more", dropped.size() - 1) : "",
                    kMaxMapEntries, kMaxKeyBytes, FormatSize(kMaxEnvelopeBytes))));
    Log(LogLevel::kWarning, answer.warning());
  }
  return outcome;
}

// Logs a task's error, and makes the answer that the server receives.
template <typename T>
Outcome FailureOutcome(Task::Kind kind, const CallResult<T>& failed, const ClientOptions& options,
                       const Client& client) {
  const Error& error = failed.result.error();
  if (error.code == ErrorCode::kUnimplemented) {
    Outcome outcome = Failure(Unimplemented());
    outcome.answer.set_outcome(v1::Answer::NOT_IMPLEMENTED);
    return outcome;
  }
  LogWarning("the {} task failed: {}", Task::Kind_Name(kind), error.message);
  if (options.share_errors || client.MayShare(error)) return Failure(error);
  return Failure(Fail("{} (its text is only in the client's log)", failed.error_kind));
}

// For an error that holds nothing of the site's data.
Outcome Refusal(Task::Kind kind, const Error& error) {
  LogWarning("the {} task failed: {}", Task::Kind_Name(kind), error.message);
  return Failure(error);
}

// Returns nothing if the user has interrupted the job, which the server need not hear of.
std::optional<Outcome> OutcomeOf(const Job& job, const ClientOptions& options, Client& client,
                                 SecureSession& secure) {
  const Task::Kind kind = job.key.kind;
  if (const Status admitted = secure.Admit(job); !admitted.ok()) {
    return Refusal(kind, admitted.error());
  }
  if (kind == Task::SECURE) {
    Result<Outcome> answered = secure.Answer(job);
    return answered.ok() ? *std::move(answered) : Refusal(kind, answered.error());
  }
  auto done = CallUserCode<Outcome>([&] { return RunJob(job, client); });
  if (!done.result.ok()) {
    if (options.keep_going && !options.keep_going()) return std::nullopt;
    return FailureOutcome(kind, done, options, client);
  }
  if (kind == Task::FIT && job.secure) {
    const Status hidden = secure.HideUpdate(job, *done.result);
    if (!hidden.ok()) return Refusal(kind, hidden.error());
  }
  return *std::move(done.result);
}

}  // namespace

Status Serve(const ClientOptions& options, Dialer dial, Client& client) {
  const auto keep_going = [&] { return !options.keep_going || options.keep_going(); };
  const Duration poll = options.keep_going ? kPollInterval : std::chrono::hours(1);
  std::optional<ModelVersion> last_delivered;
  const auto deliver_model = [&](const Job& job) -> Status {
    const bool is_final = job.key.kind == Task::FINISH;
    if (!options.on_model || job.model == nullptr) return {};
    const bool is_new = std::exchange(last_delivered, job.key.version) != job.key.version;
    if (!is_new && !is_final && job.key.kind != Task::SYNC) return {};
    options.on_model(*job.model, {job.key.version->round, is_final, job.key.record_hash});
    return {};
  };

  KeepSomeFreedMemory();
  const BufferCache reused_models;
  SecureSession secure(options);
  Connection connection(options, std::move(dial));
  while (keep_going()) {
    std::optional<Job> job = FEDAGG_TRY(connection.WaitForJob(Clock::now() + poll));
    if (!job) continue;
    const Task::Kind kind = job->key.kind;
    auto delivered = CallUserCode<std::monostate>([&] { return deliver_model(*job); });
    delivered.result = std::move(delivered.result).In("on_model");
    if (kind == Task::FINISH) {
      if (const std::string& hash = job->key.record_hash; !hash.empty()) {
        LogInfo("the run's record ends with the hash {}", Truncate(hash, 64));
      }
      if (job->key.run_failure.empty()) return delivered.result;
      return Error{"the run failed: " + job->key.run_failure, ErrorCode::kRunFailed};
    }
    if (!delivered.result.ok()) {
      if (!keep_going()) break;
      if (kind == Task::SYNC) {  // A sync task does nothing except call on_model.
        connection.Complete(FailureOutcome(kind, delivered, options, client));
        continue;
      }
      Log(LogLevel::kWarning, delivered.result.error().message);
    }
    std::optional<Outcome> outcome = OutcomeOf(*job, options, client, secure);
    if (!outcome) break;
    connection.Complete(*std::move(outcome));
  }
  return {};
}

}  // namespace fedagg::sdk
