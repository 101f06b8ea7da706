#include "server/store/manifest.h"

#include <algorithm>
#include <ranges>
#include <stdexcept>

#include "core/text/text.h"
#include "server/store/manifest_migration.h"
#include "server/store/record_fields.h"

namespace fedagg {
namespace {

constexpr uint64_t kManifestVersion = 2;

// A digest is text, because many JSON readers round large numbers.
struct HexDigest {
  using Value = uint64_t;

  static json::Json Encode(uint64_t digest) { return fmt::format("{:016x}", digest); }

  static void Decode(const json::Parsed& json, uint64_t& digest) {
    const auto number = ParseNumber<uint64_t>(json.get_ref<const std::string&>(), 16);
    if (!number) throw std::invalid_argument("a digest is not hexadecimal");
    digest = *number;
  }
};

// A client's figure is the array [value, examples].
struct FigurePair {
  using Value = ClientFigure;

  static json::Json Encode(const ClientFigure& figure) {
    return json::Json::array({figure.value, figure.examples});
  }

  static void Decode(const json::Parsed& json, ClientFigure& figure) {
    figure = {json.at(0).get<double>(), json.at(1).get<double>()};
  }
};

struct AppFields {
  using Value = FlowerAppRecord;

  static json::Json Encode(const FlowerAppRecord& app) {
    return {{"series_id", HexDigest::Encode(app.series_id)}, {"plan", app.plan}};
  }

  static void Decode(const json::Parsed& json, FlowerAppRecord& app) {
    HexDigest::Decode(json.at("series_id"), app.series_id);
    json.at("plan").get_to(app.plan);
  }
};

void ManifestFields(auto& io, json::MaybeConst<Manifest> auto& manifest) {
  auto& state = manifest.run_state;
  io.Derived("version", kManifestVersion);
  io.Field("round", state.round);
  io.Field("settings", manifest.settings);
  io.Field("seed", manifest.seed);
  io.Field("model_digest", manifest.model_digest, HexDigest());
  io.Field("state_digest", manifest.state_digest, HexDigest());
  io.Field("buffers", manifest.buffers);
  io.Field("metadata", manifest.model_file.metadata);
  io.Field("second_name", manifest.model_file.second_name);
  io.FieldIf(manifest.flower_app.has_value(), "flower_app", manifest.flower_app, AppFields());
  io.Field("records", manifest.records);
  io.FieldIf(manifest.releases > 0, "releases", manifest.releases);
  io.Field("retired_bytes", manifest.retired_bytes);
  io.Field("failed_attempts", state.failed_attempts);
  io.Field("unevaluated", state.unevaluated);
  io.ObjectOrNull("best", state.early_stopping.best, [&](auto& nested, auto& best) {
    Fields(nested, best);
    nested.Field("bar", state.early_stopping.threshold);
    nested.Field("stale", state.early_stopping.evaluations_without_gain);
    nested.Field("clients", state.early_stopping.best_clients, FigurePair());
    nested.Field("bar_clients", state.early_stopping.threshold_clients, FigurePair());
  });
  io.Field("connected", state.connected);
  io.Field("members", state.members);
  io.Field("fair_credit", state.fair_credit);
  Fields(io, state.fleet);
}

// Checks what the rest of the server relies on, and the field list cannot express.
Status CheckConsistent(const Manifest& manifest) {
  const CoordinatorState& state = manifest.run_state;
  const auto all_known = [&](const auto& names) {
    return std::ranges::all_of(
        names, [&](const std::string& name) { return state.fleet.clients.contains(name); });
  };
  // In a large fleet, most records are only in the journal.
  if (manifest.retired_bytes == 0 && !all_known(state.members)) return Fail("a client is missing");
  if (const auto& record = state.unevaluated) {
    if (!all_known(record->selected) || !all_known(std::views::keys(record->fit.accepted))) {
      return Fail("a client is missing");
    }
    if (record->round != state.round) return Fail("the unevaluated record is of another round");
  }
  if (state.early_stopping.best && !state.early_stopping.threshold)
    return Fail("the best model has no bar");
  if (manifest.model_file.second_name.find('/') != std::string::npos) {
    return Fail("the second_name is a path");
  }
  return {};
}

}  // namespace

std::string ToJson(const Manifest& manifest) {
  json::FieldWriter writer;
  ManifestFields(writer, manifest);
  return json::Dump(std::move(writer).Finish(), -1);
}

Result<std::optional<Manifest>> ParseManifest(std::string_view text) {
  return json::Read(text, [](json::Parsed json) -> Result<std::optional<Manifest>> {
    const uint64_t version = json::CountOf(json.at("version"));
    if (version > kManifestVersion) return std::nullopt;
    if (version < kManifestVersion) MigrateManifestFromVersion1(json);
    json::FieldReader reader(json);
    Manifest manifest;
    ManifestFields(reader, manifest);
    FEDAGG_TRY(CheckConsistent(manifest));
    return manifest;
  });
}

}  // namespace fedagg
