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

// Sets the flag of each tensor that matches the pattern. Returns whether there was any.
bool MarkMatches(std::string_view pattern, const Schema& schema, std::vector<bool>& flags) {
  bool any = false;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (Matches(pattern, schema.tensors()[i].name)) any = flags[i] = true;
  }
  return any;
}

// Returns for each tensor whether an entry names it. `kind` is what an error calls such a tensor.
Result<std::vector<bool>> FindTensors(const std::vector<std::string>& entries, const Schema& schema,
                                      std::string_view kind) {
  const auto tensors = schema.tensors();
  std::vector<bool> flags(tensors.size());
  for (const std::string& entry : entries) {
    if (MarkMatches(entry, schema, flags)) continue;
    const size_t position = ParseNumber<size_t>(entry).value_or(tensors.size());
    if (!schema.ordered() && position < tensors.size()) {
      return Fail("the {} '{}' is a position, but the file keeps no order: give its name", kind,
                  entry);
    }
    if (position >= tensors.size()) {
      return Fail("the {} '{}' matches none of the model's {}, whose names run from '{}' to '{}'",
                  kind, entry, Pluralize(tensors.size(), "tensor"), tensors.front().name,
                  tensors.back().name);
    }
    flags[position] = true;
  }
  return flags;
}

}  // namespace

Result<std::shared_ptr<const FrozenTensors>> FindFrozen(const std::vector<std::string>& entries,
                                                        std::shared_ptr<const Schema> schema) {
  std::vector<bool> flags = FEDAGG_TRY(FindTensors(entries, *schema, "frozen tensor"));
  return FrozenTensors::Make(std::move(schema), std::move(flags));
}

Result<std::vector<bool>> FindBuffers(const BufferList& list, const Schema& schema) {
  std::vector<bool> buffers(schema.tensors().size());
  if (list && list->size() == 1 && list->front() == "none") return buffers;
  if (list) return FindTensors(*list, schema, "buffer");
  for (const std::string_view pattern : kUsualNames) MarkMatches(pattern, schema, buffers);
  return buffers;
}

Result<RecognizedBuffers> RecognizeBuffers(const Schema& schema, const TensorReader& read) {
  std::vector<bool> buffers = FEDAGG_TRY(FindBuffers(std::nullopt, schema));
  for (const std::string_view pattern : kOtherNames) MarkMatches(pattern, schema, buffers);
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
