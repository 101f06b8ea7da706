#include "core/update/match.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "core/math/indices.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

bool Fits(const TensorType& sent, const TensorType& own, DTypeRule accepts) {
  return sent.shape == own.shape && accepts(sent.dtype, own.dtype);
}

Result<std::vector<size_t>> MatchByPosition(const Schema& model, const Schema& sent,
                                            DTypeRule accepts) {
  if (!model.ordered() || !sent.ordered()) {
    return Fail(
        "one side has no names for its tensors and the other records no order, so nothing tells "
        "which is which");
  }
  const auto own = model.tensors();
  const auto theirs = sent.tensors();
  size_t i = 0;
  while (i < own.size() && i < theirs.size() && Fits(theirs[i].type, own[i].type, accepts)) ++i;

  std::vector<std::string> faults;
  if (theirs.size() != own.size()) {
    faults.push_back(
        fmt::format("expected {}, got {}", Pluralize(own.size(), "tensor"), theirs.size()));
  }
  if (i < own.size()) {
    faults.push_back(fmt::format("{}: expected {}, got {}", model.Label(i), own[i].type.ToString(),
                                 i < theirs.size() ? theirs[i].type.ToString() : "nothing"));
  }
  if (faults.empty()) return Indices(own.size());
  return Fail("{}", fmt::join(faults, "; "));
}

Result<std::vector<size_t>> MatchByName(const Schema& model, const Schema& sent,
                                        DTypeRule accepts) {
  std::map<std::string_view, size_t> unclaimed;
  for (size_t i = 0; const TensorSpec& tensor : sent.tensors()) unclaimed[tensor.name] = i++;

  std::vector<size_t> positions(sent.tensors().size());
  std::vector<std::string> faults;
  for (size_t position = 0; const auto& [name, type] : model.tensors()) {
    const auto found = unclaimed.extract(name);
    const TensorType* theirs = found ? &sent.tensors()[found.mapped()].type : nullptr;
    if (found) positions[found.mapped()] = position;
    if (faults.empty() && (theirs == nullptr || !Fits(*theirs, type, accepts))) {
      faults.push_back(fmt::format("tensor '{}': expected {}, got {}", name, type.ToString(),
                                   theirs != nullptr ? theirs->ToString() : "nothing"));
    }
    ++position;
  }
  if (!unclaimed.empty()) {
    faults.push_back(
        fmt::format("there is also '{}', which the model lacks", unclaimed.begin()->first));
  }
  if (faults.empty()) return positions;
  return Fail("{}", fmt::join(faults, "; "));
}

// Whether the names are 0, 1, ... in some order, as in an npz file that was saved from a dict.
bool IsNumberedOutOfOrder(const Schema& schema) {
  return schema.named() && std::ranges::all_of(schema.tensors(), [&](const TensorSpec& tensor) {
           return ParseNumber<size_t>(tensor.name).value_or(SIZE_MAX) < schema.tensors().size();
         });
}

}  // namespace

bool MayStandFor(DType sent, DType own) {
  if (sent == own || NeedsConversion(sent, own)) return true;
  if (own == DType::kBF16) return sent == DType::kU16 || sent == DType::kI16;
  const auto is_opaque_byte = [](DType dtype) { return IsOpaque(dtype) && Info(dtype).bits == 8; };
  if (own == DType::kVoid8 && is_opaque_byte(sent)) return true;
  return is_opaque_byte(own) && (sent == DType::kU8 || sent == DType::kVoid8);
}

bool NeedsConversion(DType sent, DType own) {
  return sent != own && ((IsFloat(sent) && IsFloat(own)) || (IsComplex(sent) && IsComplex(own)));
}

bool IsFloatForInteger(DType sent, DType own) { return IsFloat(sent) && IsInteger(own); }

bool HasOnlyIntegers(const Schema& schema) {
  return std::ranges::all_of(schema.tensors(),
                             [](const TensorSpec& tensor) { return IsInteger(tensor.type.dtype); });
}

std::string DescribeConversion(DType sent, DType own) {
  return fmt::format("has {} tensors, which are converted to the model's {}", NameOf(sent),
                     NameOf(own));
}

Result<std::vector<size_t>> MatchTensors(const Schema& model, const Schema& sent,
                                         DTypeRule accepts) {
  const bool by_name =
      (model.named() && sent.named()) || IsNumberedOutOfOrder(model) || IsNumberedOutOfOrder(sent);
  return by_name ? MatchByName(model, sent, accepts) : MatchByPosition(model, sent, accepts);
}

}  // namespace fedagg
