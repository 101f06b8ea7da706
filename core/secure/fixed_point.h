#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/secure/messages.h"
#include "core/tensor/model.h"

// How a step becomes 32-bit words whose sum is the mean step. A tensor's range maps to 2^30, and
// each member multiplies by its share of the weight first. So no sum overflows, for any number of
// members.
namespace fedagg::secure {

// Where the summed tensors are among the words. Two counts follow them.
class WordLayout {
 public:
  struct Part {
    size_t tensor;
    size_t first_word;
    size_t words;
  };

  // `summed` has one flag for each tensor.
  WordLayout(const Schema& schema, const std::vector<bool>& summed);

  std::span<const Part> parts() const { return parts_; }

  // Each member adds 1 here. Any other total shows that the masks did not cancel.
  size_t member_count() const { return values_; }
  // With a clip, each member adds 1 here if its step was no longer than the clip.
  size_t unclipped_count() const { return values_ + 1; }

  // The words travel as a model with one tensor.
  Result<std::shared_ptr<const Schema>> ToSchema() const;

 private:
  std::vector<Part> parts_;
  size_t values_ = 0;
};

// The step that a word of 1 stands for, in the part at this position.
double UnitOf(const FitTerms& fit, const GroupTerms& group, size_t part);

// The smallest exponent for Ranges that covers this magnitude, or nothing if none does.
std::optional<uint8_t> RangeFor(double magnitude);

// Sets each value of `step` to its word times `unit`.
void DecodeWords(std::span<const uint32_t> words, double unit, std::span<double> step);

// Adds the words times `unit` to a tensor's values, and rounds once. Fails if a float overflows.
Status AddWordsTo(DType dtype, std::span<std::byte> values, std::span<const uint32_t> words,
                  double unit);

}  // namespace fedagg::secure
