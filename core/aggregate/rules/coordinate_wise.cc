#include "core/aggregate/rules/coordinate_wise.h"

#include <cmath>

namespace fedagg {
namespace {

// Drops the same number of values from each end of every column, and averages the rest.
class TrimmingRule : public Rule {
 private:
  virtual size_t TrimmedPerSide(size_t updates) const = 0;

  Result<Verdict> ApplyToFloats(Backend& backend, const Batch& batch) const final {
    const size_t trimmed = TrimmedPerSide(batch.count());
    const RankWindow window{trimmed, batch.count() - 2 * trimmed};
    for (const Block& block : batch.blocks) {
      FEDAGG_TRY(backend.OrderedMean(block.rows, window, block.out));
    }
    return Verdict{};
  }
};

class Median final : public TrimmingRule {
 public:
  explicit Median(size_t byzantine) : byzantine_(byzantine) {}

  std::string Describe() const override {
    return byzantine_ == 0 ? "median" : fmt::format("median with f={}", byzantine_);
  }
  size_t MinimumUpdates() const override { return 2 * byzantine_ + 1; }

 private:
  size_t TrimmedPerSide(size_t updates) const override { return (updates - 1) / 2; }

  size_t byzantine_;
};

class TrimmedByCount final : public TrimmingRule {
 public:
  explicit TrimmedByCount(size_t byzantine) : byzantine_(byzantine) {}

  std::string Describe() const override {
    return fmt::format("trimmed-mean with f={}", byzantine_);
  }
  size_t MinimumUpdates() const override { return 2 * byzantine_ + 1; }

 private:
  size_t TrimmedPerSide(size_t) const override { return byzantine_; }

  size_t byzantine_;
};

// Needs enough updates to trim one, or it would quietly be a plain mean.
class TrimmedByShare final : public TrimmingRule {
 public:
  explicit TrimmedByShare(double share) : share_(share) {}

  std::string Describe() const override {
    return fmt::format("trimmed-mean with beta={} (a share that must not round down to nothing)",
                       share_);
  }
  size_t MinimumUpdates() const override {
    return static_cast<size_t>(std::ceil((1 - kSlack / 2) / share_));
  }

 private:
  static constexpr double kSlack = 1e-9;  // In floating point, 0.29 * 100 is just under 29.

  size_t TrimmedPerSide(size_t updates) const override {
    const auto trimmed = static_cast<size_t>(share_ * static_cast<double>(updates) + kSlack);
    return std::min(trimmed, (updates - 1) / 2);
  }

  double share_;
};

}  // namespace

Result<std::unique_ptr<Rule>> MakeMedian(RuleOptions& options) {
  return std::make_unique<Median>(options.byzantine().value_or(0));
}

Result<std::unique_ptr<Rule>> MakeTrimmedMean(RuleOptions& options) {
  if (const auto share = FEDAGG_TRY(options.Number("beta"))) {
    if (options.byzantine()) return Fail("trimmed-mean takes --byzantine or beta, not both");
    if (*share < 1e-6 || *share >= 0.5) {
      return Fail("option beta of trimmed-mean must be from 1e-6 to below 0.5, not {}", *share);
    }
    return std::make_unique<TrimmedByShare>(*share);
  }
  const size_t byzantine = FEDAGG_TRY(options.RequiredByzantine());
  if (byzantine == 0) options.Warn("trimmed-mean with f=0 trims nothing: it is a plain mean");
  return std::make_unique<TrimmedByCount>(byzantine);
}

}  // namespace fedagg
