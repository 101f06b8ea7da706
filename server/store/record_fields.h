#pragma once

#include <ranges>
#include <type_traits>

#include "core/json/fields.h"
#include "server/store/run_files.h"

// The one JSON shape of each record, as docs/run-folder.md describes it. The run folder, the
// checkpoints and the status all use these lists. A key that release 0.1.0 did not write must be
// optional, so that its files still open.
//
// Only the store includes this header. Others call json_values.h, which compiles faster.
namespace fedagg::json {

// The format of a time in seconds, rounded to a microsecond.
struct RoundedSeconds {
  using Value = double;
  static Json Encode(double seconds);
  static void Decode(const Parsed& json, double& seconds);
};

// The format of a number that is refused if it is negative.
struct NonNegative {
  using Value = double;
  static Json Encode(double value);
  static void Decode(const Parsed& json, double& value);
};

// The format of a property or a metric. Bytes are {"hex": "ff01"}. A number that is not finite is
// written as AnyNumber does. It is read back as a string, which is written the same way again.
struct AnyScalar {
  using Value = Scalar;
  static Json Encode(const Scalar& scalar);
  static void Decode(const Parsed& json, Scalar& scalar);
};

// The format of a number of examples, which is null if it is withheld.
struct Examples {
  using Value = int64_t;
  static Json Encode(int64_t examples) {
    return examples == ClientResult::kWithheld ? Json() : Json(examples);
  }
  static void Decode(const Parsed& json, int64_t& examples) {
    examples = ClientResult::kWithheld;
    if (!json.is_null()) DecodeValue(json, examples);
  }
};

// The format of the means in TaskResults: one object that has both `metrics` and `lists`.
struct MetricMeans {
  using Value = TaskResults;
  static Json Encode(const TaskResults& results);
  static void Decode(const Parsed& json, TaskResults& results);
};

void Fields(auto& io, MaybeConst<ClientRecord> auto& client) {
  io.Field("properties", client.properties, AnyScalar());
  io.NullIfEmpty("note", client.note);
  io.Field("joins", client.joins);
  io.Field("selected", client.selected);
  io.Field("accepted", client.accepted);
  io.Field("rejected", client.rejected);
  io.Field("late", client.late);
  io.Field("used", client.stats.used);
  io.Field("last_used", client.stats.last_used);
  io.Field("last_selected", client.stats.last_selected);
  io.Field("failures", client.stats.failures);
  io.Field("fit_seconds", client.stats.seconds, NonNegative());
  io.Field("utility", client.stats.utility, NonNegative());
  io.FieldIf(client.stats.examples != 0, "num_examples", client.stats.examples);
  io.FieldIf(!client.hardware_class.empty(), "class", client.hardware_class);
  io.FieldIf(!client.unmet.empty(), "unmet", client.unmet);
  io.FieldIf(!client.trains, "trains", client.trains);
}

void Fields(auto& io, MaybeConst<FleetRecord> auto& fleet) {
  io.Field("initial_parameters_from", fleet.initial_parameters_from);
  io.Field("clients", fleet.clients);
}

void Fields(auto& io, MaybeConst<SelectedClient> auto& client) {
  io.Field("reason", client.reason);
  io.FieldIf(!client.hardware_class.empty(), "class", client.hardware_class);
  io.FieldIf(client.score.has_value(), "score", client.score, NonNegative());
  io.FieldIf(client.reserved, "reserved", client.reserved);
}

void Fields(auto& io, MaybeConst<Selection> auto& selection) {
  io.Field("policy", selection.policy);
  io.Field("chosen", selection.chosen);
  io.Field("passed_over", selection.passed_over);
  io.FieldIf(!selection.unlisted.empty(), "unlisted", selection.unlisted);
}

void Fields(auto& io, MaybeConst<ClientResult> auto& result) {
  io.Field("num_examples", result.examples, Examples());
  io.FieldIf(result.loss.has_value(), "loss", result.loss);
  io.FieldIf(result.share.has_value(), "share", result.share);
  io.FieldIf(!result.codec.empty(), "codec", result.codec);
  io.FieldIf(!result.credential.empty(), "credential", result.credential);
  io.Field("metrics", result.metrics, AnyScalar());
  io.Field("seconds", result.seconds, RoundedSeconds());
}

void Fields(auto& io, MaybeConst<Rejection> auto& rejection) {
  io.Field("client", rejection.client);
  io.Field("reason", rejection.reason);
}

void Fields(auto& io, MaybeConst<ServerEvaluation> auto& evaluation) {
  io.Field("metrics", evaluation.metrics, AnyScalar());
  io.Field("reason", evaluation.failure);
}

void Fields(auto& io, MaybeConst<PhaseSeconds> auto& seconds) {
  io.Field("wait", seconds.wait, RoundedSeconds());
  io.Field("fit", seconds.fit, RoundedSeconds());
  io.Field("aggregate", seconds.aggregate, RoundedSeconds());
  io.Field("save", seconds.save, RoundedSeconds());
  io.Field("evaluate", seconds.evaluate, RoundedSeconds());
  io.Derived("total", seconds.total(), RoundedSeconds());
}

void Fields(auto& io, MaybeConst<TaskSpan> auto& span) {
  io.Field("client", span.client);
  io.Field("task", span.kind, EnumName<TaskKind, kTaskNames>());
  io.Field("start", span.start, RoundedSeconds());
  io.Field("execute", span.execute, RoundedSeconds());
  io.Field("fetch", span.fetch, RoundedSeconds());
  io.Field("end", span.end, EnumName<TaskEnd, kTaskEndNames>());
}

void Fields(auto& io, MaybeConst<Best> auto& best) {
  io.Field("round", best.round);
  io.Field("value", best.value);
}

void Fields(auto& io, MaybeConst<PrivacyRecord> auto& privacy) {
  io.Field("epsilon", privacy.epsilon);
  io.Field("delta", privacy.delta);
  io.Field("noise_multiplier", privacy.noise_multiplier);
}

// A line of rounds.jsonl has four fields of the run's metadata among those of the record. They are
// left out if `metadata` is null.
template <MaybeConst<RoundRecord> Record>
void Fields(auto& io, Record& record,
            std::conditional_t<std::is_const_v<Record>, const RunMetadata, RunMetadata>* metadata =
                nullptr) {
  io.Field("round", record.round);
  io.Field("attempt", record.attempt);
  io.Derived("status", record.failure ? "failed" : "ok");
  io.Field("reason", record.failure);
  io.FieldIf(!record.time.empty(), "time", record.time);
  io.FieldIf(!record.model_sha256.empty(), "model_sha256", record.model_sha256);
  io.ObjectIfAny("privacy", record.privacy, [&](auto& nested, auto& privacy) {
    Fields(nested, privacy);
    nested.Field("clip", record.rule.clip);
  });
  if (metadata != nullptr) {
    io.Field("rule", metadata->rule);
    io.Field("backend", metadata->backend);
    io.Field("backend_reason", metadata->backend_reason);
  }
  io.Field("selected", record.selected);
  io.Derived("accepted", std::views::keys(record.fit.accepted));
  io.Field("rejected", record.fit.rejected);
  io.Field("late", record.late);
  io.FieldIf(!record.staleness.empty(), "staleness", record.staleness);
  io.FieldIf(record.step_scale.has_value(), "step_scale", record.step_scale);
  io.NullIfEmpty("kept", record.rule.kept);
  io.NullIfEmpty("scores", record.rule.scores, AnyNumber());
  io.Field("loss", record.evaluation.loss);
  io.Field("metrics", record.evaluation, MetricMeans());
  io.Field("seconds", record.seconds);
  io.Object("fit", [&](auto& nested) {
    nested.Field("metrics", record.fit, MetricMeans());
    nested.Field("clients", record.fit.accepted);
  });
  io.Object("evaluate", [&](auto& nested) {
    nested.Field("clients", record.evaluation.accepted);
    nested.Field("rejected", record.evaluation.rejected);
  });
  io.Field("selection", record.selection);
  io.Field("timeline", record.timeline);
  io.ObjectOrNull("best", record.best, [&](auto& nested, auto& best) {
    if (metadata != nullptr) nested.Field("figure", metadata->figure);
    Fields(nested, best);
  });
  io.FieldIf(record.server.has_value(), "server", record.server);
}

void Fields(auto& io, MaybeConst<EvaluationRecord> auto& evaluation) {
  io.Field("round", evaluation.round);
  io.Field("loss", evaluation.results.loss);
  io.Field("metrics", evaluation.results, MetricMeans());
  io.Field("clients", evaluation.results.accepted);
  io.Field("rejected", evaluation.results.rejected);
  io.FieldIf(evaluation.server.has_value(), "server", evaluation.server);
}

void Fields(auto& io, MaybeConst<RunSummary> auto& summary) {
  io.Field("state", summary.state, EnumName<RunState, kRunStateNames>());
  io.Field("reason", summary.reason);
  io.Field("round", summary.round);
  io.Field("rounds", summary.rounds);
  io.Field("method", summary.method);
  io.FieldIf(!summary.settings.empty(), "settings", summary.settings);
  io.FieldIf(!summary.record_hash.empty(), "record_hash", summary.record_hash);
}

}  // namespace fedagg::json
