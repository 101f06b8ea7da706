#include "server/store/manifest_migration.h"

#include <utility>

namespace fedagg {
namespace {

// Adds the keys of the JSON object `defaults` that `object` does not have.
void AddMissingKeys(json::Parsed& object, std::string_view defaults) {
  object.get_ref<json::Parsed::object_t&>().merge(
      json::Parsed::parse(defaults).get_ref<json::Parsed::object_t&>());
}

}  // namespace

void MigrateManifestFromVersion1(json::Parsed& manifest) {
  AddMissingKeys(manifest,
                 R"({"buffers": null, "metadata": {}, "second_name": "", "retired_bytes": 0})");
  if (json::Parsed& best = manifest.at("best"); !best.is_null()) {
    AddMissingKeys(best, R"({"clients": {}, "bar_clients": {}})");
  }
  // In version 1 this record had only the keys that are known before the evaluation, and its
  // "accepted" held the clients' results.
  if (json::Parsed& record = manifest.at("unevaluated"); !record.is_null()) {
    AddMissingKeys(record, R"({"reason": null, "loss": null, "metrics": {}, "best": null,
                               "fit": {"metrics": {}},
                               "evaluate": {"clients": {}, "rejected": []}})");
    record["round"] = manifest.at("round");
    record["fit"]["clients"] = std::move(record.at("accepted"));
  }
}

}  // namespace fedagg
