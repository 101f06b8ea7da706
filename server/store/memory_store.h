#pragma once

#include "server/store/run_store.h"

namespace fedagg {

// The store of a run that writes no files. It keeps only the records of the attempts. Such a run
// cannot be resumed, and its model is the one that the server holds anyway.
class MemoryStore final : public RunStore {
 public:
  const std::filesystem::path& path() const override { return no_path_; }
  bool has_checkpoint() const override { return false; }
  Status CheckStillAtPath() const override { return {}; }

  // Only clients on a network use the digest, to resume a download. So it is not computed.
  Result<uint64_t> Commit(const Model&, const TensorViews*, CoordinatorState,
                          std::vector<size_t>) override {
    return uint64_t{0};
  }

  Status SaveRound(const RoundRecord& record, CoordinatorState,
                   const RunMetadata& metadata) override {
    rounds_ += ToJson(record, metadata);
    return {};
  }
  Result<std::string> ReadRounds() const override { return rounds_; }

  Status KeepModel(uint64_t) const override { return Fail("this run has no folder to save to"); }

  Result<std::string> EndAuditLog() override { return std::string(); }

  void SetPlan(const Settings&, const FlowerAppRecord&) override {}
  Status SavePlan(const Settings&) override { return {}; }
  Status SaveRelease(const LedgerEntry&) override { return {}; }
  Status SaveUnmasking(const Unmasking&) override { return {}; }
  Status Stamp(RoundRecord&) override { return {}; }
  Status Publish() override { return {}; }
  Status SaveFleet(FleetRecord, const RunMetadata&) override { return {}; }
  Status FlushFleet(const RunMetadata&) override { return {}; }
  Status SaveEvaluation(const EvaluationRecord&) override { return {}; }
  Status SaveSummary(const RunSummary&) const override { return {}; }
  Status MarkFinished() const override { return {}; }
  void Unlock() override {}

 private:
  std::filesystem::path no_path_;
  std::string rounds_;
};

}  // namespace fedagg
