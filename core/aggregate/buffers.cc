#include "core/aggregate/buffers.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/tensor/values.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

// The names in PyTorch, Keras and Flax.
constexpr auto kUsualNames =
    std::to_array<std::string_view>({"*running_mean", "*running_var", "*num_batches_tracked",
                                     "*moving_mean*", "*moving_variance*", "*batch_stats*"});

// The names in PaddlePaddle's BatchNorm, and in the observers of PyTorch's quantisation. Add new
// names here. kUsualNames must not change, because it determines the buffers of an old checkpoint
// that does not list them.
constexpr auto kOtherNames =
    std::to_array<std::string_view>({"*._mean", "*._variance", "*.min_val", "*.max_val"});

// fnmatch would not work here: it gives a meaning to the brackets in a name such as "layers[0]".
bool Matches(std::string_view pattern, std::string_view name) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos) return name == pattern;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  for (;;) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == std::string_view::npos) return name.ends_with(pattern);
    const size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
  }
}

}  // namespace

Result<std::vector<bool>> FindBuffers(const BufferList& list, const Schema& schema) {
  const auto tensors = schema.tensors();
  std::vector<bool> buffers(tensors.size());
  const auto mark = [&](std::string_view pattern) {
    bool any = false;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (Matches(pattern, tensors[i].name)) any = buffers[i] = true;
    }
    return any;
  };

  if (!list) {
    std::ranges::for_each(kUsualNames, mark);
    return buffers;
  }
  if (list->size() == 1 && list->front() == "none") return buffers;
  for (const std::string& entry : *list) {
    if (mark(entry)) continue;
    const size_t position = ParseNumber<size_t>(entry).value_or(tensors.size());
    if (!schema.ordered() && position < tensors.size()) {
      return Fail("the buffer '{}' is a position, but the file keeps no order: give its name",
                  entry);
    }
    if (position >= tensors.size()) {
      return Fail(
          "the buffer '{}' matches none of the model's {}, whose names run from '{}' to '{}'",
          entry, Pluralize(tensors.size(), "tensor"), tensors.front().name, tensors.back().name);
    }
    buffers[position] = true;
  }
  return buffers;
}

Result<RecognizedBuffers> RecognizeBuffers(const Schema& schema, const TensorReader& read) {
  std::vector<bool> buffers = FEDAGG_TRY(FindBuffers(std::nullopt, schema));
  for (size_t i = 0; i < buffers.size(); ++i) {
    const auto matches = [&](std::string_view pattern) {
      return Matches(pattern, schema.tensors()[i].name);
    };
    if (std::ranges::any_of(kOtherNames, matches)) buffers[i] = true;
  }
  if (NamesExplainAllVectors(schema, buffers)) return RecognizedBuffers{std::move(buffers)};
  auto [certain, doubtful] = FEDAGG_TRY(FindBatchNorm(schema, read));
  for (const size_t i : certain) buffers[i] = true;
  std::erase_if(doubtful, [&](size_t i) { return buffers[i]; });
  return RecognizedBuffers{std::move(buffers), std::move(doubtful)};
}

TensorReader ReaderOf(const Model& model) {
  return [&model](size_t tensor, size_t count) -> Result<std::vector<double>> {
    const DType dtype = model.schema().tensors()[tensor].type.dtype;
    return LoadNumbers(dtype, model.tensor(tensor).first(count * SizeOf(dtype)));
  };
}

// Positions are always listed in full, so that the user can check them and pass them to --buffers.
std::string DescribeBuffers(const Schema& schema, const std::vector<bool>& buffers) {
  constexpr size_t kMaxListedNames = 8;
  const std::vector<size_t> positions = PositionsOf(buffers);
  if (positions.empty()) return {};
  const std::string start = Pluralize(positions.size(), "buffer") + ", which hold statistics";
  if (!schema.named()) return fmt::format("{}: tensors {}", start, fmt::join(positions, ","));
  std::vector<std::string_view> names;
  for (const size_t i : std::span(positions).first(std::min(positions.size(), kMaxListedNames))) {
    names.emplace_back(schema.tensors()[i].name);
  }
  const size_t more = positions.size() - names.size();
  return fmt::format("{}: {}{}", start, fmt::join(names, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

std::vector<size_t> PositionsOf(const std::vector<bool>& flags) {
  std::vector<size_t> positions;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i]) positions.push_back(i);
  }
  return positions;
}

}  // namespace fedagg
