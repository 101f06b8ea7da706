#include "server/store/manifest.h"
#include "server/store/run_files.h"
#include "tests/fuzz/fuzz.h"

// A record or a manifest that parses can be written and parsed again. A manifest then has the same
// text.
int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input = fedagg::AsText(fedagg::InputOf(data, size));
  if (const auto round = fedagg::ParseRound(input); round.ok()) {
    FEDAGG_CHECK(fedagg::ParseRound(ToJson(round->record, round->metadata)).ok());
  }
  const auto manifest = fedagg::ParseManifest(input);
  if (!manifest.ok() || !*manifest) return 0;
  const std::string text = ToJson(**manifest);
  FEDAGG_CHECK(ToJson(**fedagg::ParseManifest(text)) == text);
  return 0;
}
