#include "core/tensor/schema.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "core/base/buffer.h"
#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {

Result<size_t> TensorType::ByteSize() const {
  if (shape.size() > kMaxRank) {
    return Fail("{} dimensions are over the limit of {}", shape.size(), kMaxRank);
  }
  // A dimension of length 0 is skipped, so that the limit still applies to the other dimensions, as
  // it does in NumPy.
  uint64_t bytes = SizeOf(dtype);
  for (const uint64_t length : shape) {
    if (length > kMaxModelBytes / bytes) {
      return Fail("{} is over the limit of {}", ToString(), FormatSize(kMaxModelBytes));
    }
    bytes *= std::max<uint64_t>(length, 1);
  }
  if (std::ranges::count(shape, 0) > 0) return size_t{0};
  const size_t bits = Info(dtype).bits;
  if (bits >= 8) return bytes;
  if (bytes * bits % 8 != 0) return Fail("{} does not fill a whole number of bytes", ToString());
  return bytes * bits / 8;
}

std::string TensorType::ToString() const {
  return fmt::format("{} {}", NameOf(dtype), FormatShape(shape));
}

std::string FormatShape(const Shape& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

std::string_view WithoutNumpyPrefix(std::string_view name) {
  constexpr std::string_view kPrefix = "arr_";
  const bool numbered =
      name.starts_with(kPrefix) && ParseNumber<size_t>(name.substr(kPrefix.size()));
  return numbered ? name.substr(kPrefix.size()) : name;
}

Result<std::shared_ptr<const Schema>> Schema::Make(std::vector<TensorSpec> tensors,
                                                   TensorOrder order) {
  if (tensors.size() > kMaxTensors) {
    return Fail("{} tensors are over the limit of {}", tensors.size(), kMaxTensors);
  }
  auto schema = std::make_shared<Schema>();
  schema->tensors_ = std::move(tensors);
  schema->ordered_ = order == TensorOrder::kKnown || schema->tensors_.size() <= 1;

  std::set<std::string_view> names;
  for (size_t i = 0; const TensorSpec& tensor : schema->tensors_) {
    if (!names.insert(tensor.name).second) return Fail("two tensors are named '{}'", tensor.name);
    schema->extents_.push_back({.size = FEDAGG_TRY(tensor.type.ByteSize().In(schema->Label(i)))});
    schema->named_ |= WithoutNumpyPrefix(tensor.name) != std::to_string(i);
    ++i;
  }

  size_t& end = schema->byte_size_;
  for (const DTypeInfo& info : kDTypes) {
    const size_t start = RoundUp(end, Buffer::kAlignment);
    size_t size = 0;
    for (size_t i = 0; i < schema->tensors_.size(); ++i) {
      if (ComponentOf(schema->tensors_[i].type.dtype) != info.dtype) continue;
      schema->extents_[i].offset = schema->extents_[i].size == 0 ? 0 : start + size;
      size += schema->extents_[i].size;
    }
    if (size == 0) continue;
    schema->segments_.push_back({info.dtype, start, size / SizeOf(info.dtype)});
    end = start + size;
  }
  if (end > kMaxModelBytes) {
    return Fail("the model is over the limit of {}", FormatSize(kMaxModelBytes));
  }
  return schema;
}

Status Schema::Match(std::span<const TensorType> sent) const {
  const size_t shared = std::min(sent.size(), tensors_.size());
  size_t i = 0;
  while (i < shared && sent[i] == tensors_[i].type) ++i;

  std::vector<std::string> mismatches;
  if (sent.size() != tensors_.size()) {
    mismatches.push_back(
        fmt::format("expected {}, got {}", Pluralize(tensors_.size(), "tensor"), sent.size()));
  }
  if (i < tensors_.size()) {
    mismatches.push_back(fmt::format("{}: expected {}, got {}", Label(i),
                                     tensors_[i].type.ToString(),
                                     i < sent.size() ? sent[i].ToString() : "nothing"));
  }
  if (mismatches.empty()) return {};
  return Fail("{}", fmt::join(mismatches, "; "));
}

std::string Schema::Label(size_t tensor) const {
  const std::string& name = tensors_[tensor].name;
  if (name == std::to_string(tensor)) return fmt::format("tensor {}", tensor);
  return fmt::format("tensor {} ({})", tensor, name);
}

}  // namespace fedagg
