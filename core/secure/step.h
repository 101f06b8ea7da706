#pragma once

#include <functional>

#include "core/secure/fixed_point.h"

namespace fedagg::secure {

// The difference between the model that a client was sent and the model that it trained.
class Step {
 public:
  // `trained` is matched to `base` as an update is. Fails if it does not match, or if the step is
  // not finite. No error quotes a value, so the server may see it.
  static Result<Step> Make(FitTerms terms, SealedModel base, SealedModel trained);

  const FitTerms& terms() const { return terms_; }
  const Model& base() const { return *base_; }

  // The least ranges that hold the step. They are all 0 if the terms have a clip.
  const Ranges& ranges() const { return ranges_; }

  // Returns `share` times the step, as words. The group's ranges must cover ranges().
  Result<Model> Encode(const GroupTerms& group, double share) const;

 private:
  // Takes the step's values from the position `first` in a tensor on.
  using StripVisitor = std::function<void(size_t first, std::span<const double> values)>;

  Step(FitTerms terms, SealedModel base, SealedModel trained)
      : terms_(std::move(terms)),
        base_(std::move(base)),
        trained_(std::move(trained)),
        layout_(base_->schema(), terms_.summed) {}

  Status Match();
  Status Measure();
  Status VisitStrips(const WordLayout::Part& part, const StripVisitor& visit) const;

  FitTerms terms_;
  SealedModel base_;
  SealedModel trained_;
  WordLayout layout_;
  std::vector<size_t> positions_;  // For each tensor of `base_`, its position in `trained_`.
  Ranges ranges_;
  double length_ = 0;
};

}  // namespace fedagg::secure
