// Fuzzes the readers of the audit log, the privacy ledger and the list of unmasked groups.

#include <sstream>

#include "core/crypto/hash.h"
#include "server/store/audit_replay.h"
#include "server/store/disclosure_files.h"
#include "tests/fuzz/fuzz.h"

namespace fedagg {
namespace {

// Each line gets the correct hashes, which a fuzzer would never find.
void ReplayWithHashes(const std::string& text) {
  AuditReplay replay;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    line += fmt::format(R"(,"previous":"{}")", replay.last.hash);
    auto entry = ParseAuditEntry(fmt::format(R"({},"hash":"{}"}})", line, crypto::Sha256(line)));
    if (!entry.ok() || !replay.Add(*std::move(entry)).ok()) return;
  }
}

void ReadLine(const std::string& line) {
  if (const auto entry = ParseAuditEntry(line); entry.ok()) FEDAGG_CHECK(entry->hash.size() == 64);
  if (const auto entry = ParseLedgerEntry(line); entry.ok()) {
    FEDAGG_CHECK(ParseLedgerEntry(ToJson(*entry)).ok());
    PrivacyLoss loss;
    loss.Add(entry->release);
    FEDAGG_CHECK(loss.Epsilon(1e-5) >= 0);
  }
  if (const auto unmasking = ParseUnmasking(line); unmasking.ok()) {
    FEDAGG_CHECK(ParseUnmasking(ToJson(*unmasking))->groups == unmasking->groups);
  }
}

}  // namespace
}  // namespace fedagg

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input(fedagg::AsText(fedagg::InputOf(data, size)));
  fedagg::ReplayWithHashes(input);
  fedagg::ReadLine(input);
  return 0;
}
