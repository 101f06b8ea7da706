#include "server/flower_app/app_sources.h"

#include <array>

#include "core/net/tls/crypto.h"
#include "server/flower_app/project.h"

namespace fedagg {

std::string CodeChecksum(const AppFiles& files) {
  std::string hashes;
  for (const auto& [name, bytes] : files) {
    if (name.ends_with(".py") || name == kProjectFile) hashes += name + tls::Sha256(bytes);
  }
  return tls::Sha256(hashes).substr(0, 16);
}

Result<std::string> SourceChecksums(const AppFiles& files) {
  constexpr size_t kMaxListBytes = size_t{256} << 10;
  std::string list;
  for (const auto& [name, bytes] : files) {
    if (!name.ends_with(".py")) continue;
    std::string source = bytes;
    std::erase(source, '\r');  // Line ends may differ between checkouts.
    list += fmt::format("{} {}\n", tls::Sha256(source).substr(0, 8), name);
  }
  if (list.size() <= kMaxListBytes) return list;
  return Fail("the list of its Python files is over the limit of 256 KiB; use fab-exclude");
}

std::optional<std::string> FindSignOfDefence(const AppFiles& files, const ScalarMap& run_config) {
  // These are robust strategies, wrappers for privacy, and the methods of an app's own rule.
  constexpr std::array kWords = {"Krum",          "Bulyan",          "FedMedian",
                                 "FedTrimmedAvg", "FedAgg",          "DifferentialPrivacy",
                                 "DPFedAvg",      "aggregate_train", "aggregate_fit"};
  std::string text;
  for (const auto& [name, bytes] : files) {
    if (name.ends_with(".py")) text += bytes + '\n';
  }
  for (const auto& [key, value] : run_config) text += ToString(value) + '\n';
  for (const char* word : kWords) {
    if (text.find(word) != std::string::npos) return word;
  }
  return std::nullopt;
}

}  // namespace fedagg
