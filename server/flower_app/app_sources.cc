#include "server/flower_app/app_sources.h"

#include <initializer_list>
#include <map>

#include "core/crypto/hash.h"
#include "server/flower_app/project.h"

namespace fedagg {
namespace {

// Returns a phrase such as "server_app.py mentions Krum", for the first word that occurs.
std::optional<std::string> FindMention(const std::map<std::string, std::string>& texts,
                                       std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    for (const auto& [name, text] : texts) {
      if (text.find(word) != std::string::npos) return fmt::format("{} mentions {}", name, word);
    }
  }
  return std::nullopt;
}

}  // namespace

std::string CodeChecksum(const AppFiles& files) {
  std::string hashes;
  for (const auto& [name, bytes] : files) {
    if (name.ends_with(".py") || name == kProjectFile) hashes += name + crypto::Sha256(bytes);
  }
  return crypto::Sha256(hashes).substr(0, 16);
}

Result<std::string> SourceChecksums(const AppFiles& files) {
  constexpr size_t kMaxListBytes = size_t{256} << 10;
  std::string list;
  for (const auto& [name, bytes] : files) {
    if (!name.ends_with(".py")) continue;
    std::string source = bytes;
    std::erase(source, '\r');  // Line ends may differ between checkouts.
    list += fmt::format("{} {}\n", crypto::Sha256(source).substr(0, 8), name);
  }
  if (list.size() <= kMaxListBytes) return list;
  return Fail("the list of its Python files is over the limit of 256 KiB; use fab-exclude");
}

std::optional<std::string> FindSignOfDefence(const AppFiles& files, const ScalarMap& run_config) {
  std::map<std::string, std::string> texts;
  for (const auto& [name, bytes] : files) {
    if (name.ends_with(".py")) texts[name] = bytes;
  }
  for (const auto& [key, value] : run_config) texts["the setting " + key] = ToString(value);

  // These are robust strategies, wrappers for privacy, and the methods of an app's own rule.
  if (auto mention = FindMention(
          texts, {"Krum", "Bulyan", "FedMedian", "FedTrimmedAvg", "FedAgg", "DifferentialPrivacy",
                  "DPFedAvg", "aggregate_train", "aggregate_fit"})) {
    return mention;
  }
  if (FindMention(texts, {"FedAvg", "FedProx", "FedAdam", "FedYogi", "FedAdagrad"})) {
    return std::nullopt;
  }
  return "the app's files name no strategy";  // Another package may make a robust one.
}

}  // namespace fedagg
