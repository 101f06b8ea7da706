// A BatchNorm layer stores vectors of one length: an optional scale and shift, then a mean and a
// variance. PyTorch adds a counter. LayerNorm also has a scale and a shift, but its last vector is
// the shift, which is zero or has both signs. A variance is never negative, and starts as all ones.

#include "core/aggregate/batch_norm.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace fedagg {
namespace {

constexpr auto kWordsForWeights = std::to_array<std::string_view>(
    {"weight", "bias", "gamma", "beta", "kernel", "scale", "lambda", "alpha"});

// The roles that one vector could have, judging by its values and its name.
struct Vector {
  bool has_negative = false;
  bool is_zeros = false;
  bool is_ones = false;
  bool like_scale = false;  // Over three quarters of its values are positive.
  bool like_shift = false;  // A mean looks the same, unless the layer follows a ReLU.
  bool like_variance = false;
  bool named_as_weight = false;
};

// Consecutive float vectors of one length.
struct Group {
  size_t first = 0;  // The position of its first vector.
  std::vector<Vector> vectors;

  size_t end() const { return first + vectors.size(); }
};

// Each list holds the positions of variances. A layer's mean is the tensor before its variance.
struct Layers {
  std::vector<size_t> certain;
  std::vector<size_t> possible;
  std::vector<size_t> all_positive;  // These count only if the model also has a `certain` layer.
};

bool IsNamedAsWeight(const TensorSpec& tensor) {
  const std::string_view last_part =
      std::string_view(tensor.name).substr(tensor.name.find_last_of("./") + 1);
  return std::ranges::any_of(kWordsForWeights, [&](std::string_view word) {
    return last_part.find(word) != std::string_view::npos;
  });
}

bool IsFloatVector(const TensorType& type) {
  return IsFloat(type.dtype) && type.shape.size() == 1 && type.shape.front() > 0;
}

bool IsCounter(const TensorType& type) {
  return IsInteger(type.dtype) && type.dtype != DType::kBool &&
         (type.shape.empty() || type.shape == Shape{1});
}

Vector Classify(std::span<const double> values, const TensorSpec& tensor) {
  const auto [least, most] = std::ranges::minmax(values);
  const size_t positive = std::ranges::count_if(values, [](double value) { return value > 0; });
  Vector vector{.has_negative = least < 0,
                .is_zeros = least == 0 && most == 0,
                .is_ones = least == 1 && most == 1,
                .like_scale = 4 * positive > 3 * values.size(),
                .named_as_weight = IsNamedAsWeight(tensor)};
  vector.like_shift = vector.is_zeros || vector.has_negative;
  const bool is_other_constant = values.size() > 1 && least == most && !vector.is_ones;
  vector.like_variance = !vector.like_shift && !is_other_constant;
  return vector;
}

// Returns only the groups that could hold a mean and a variance.
Result<std::vector<Group>> ReadGroups(std::span<const TensorSpec> tensors,
                                      const TensorReader& read) {
  std::vector<Group> groups;
  for (size_t first = 0, end = 1; first < tensors.size(); first = end++) {
    if (!IsFloatVector(tensors[first].type)) continue;
    const Shape& shape = tensors[first].type.shape;
    while (end < tensors.size() && IsFloatVector(tensors[end].type) &&
           tensors[end].type.shape == shape)
      ++end;
    const auto members = tensors.subspan(first, end - first);
    if (std::ssize(members) - std::ranges::count_if(members, IsNamedAsWeight) < 2) continue;
    Group& group = groups.emplace_back(Group{first});
    for (size_t i = first; i < end; ++i) {
      const auto values = FEDAGG_TRY(read(i, std::min<size_t>(shape.front(), kMaxValuesRead)));
      group.vectors.push_back(Classify(values, tensors[i]));
    }
  }
  return groups;
}

// Whether the group belongs to a PyTorch layer whose tensors are sorted by name. The shift and the
// counter then come before the group, and the group holds the mean, the variance and the scale.
bool IsSortedLayer(std::span<const TensorSpec> tensors, const Group& group, const Layers& counted) {
  if (group.first < 2 || group.vectors.size() < 3 || group.vectors[1].has_negative) return false;
  const bool counter_is_taken =
      !counted.certain.empty() && counted.certain.back() == group.first - 2;
  return !counter_is_taken && IsCounter(tensors[group.first - 1].type) &&
         tensors[group.first - 2].type == tensors[group.first].type;
}

// Handles a group that is followed by an integer. That integer may be the counter of a layer whose
// mean and variance are the group's last two vectors.
void FindCountedLayer(const Group& group, Layers& layers) {
  const Vector& mean = group.vectors[group.vectors.size() - 2];
  const Vector& variance = group.vectors.back();
  if (variance.named_as_weight || mean.named_as_weight) return;
  const bool is_layer_norm = mean.like_scale && variance.like_shift;
  if (is_layer_norm && group.vectors.size() < 4) return;
  (is_layer_norm || variance.has_negative ? layers.possible : layers.certain)
      .push_back(group.end() - 1);
}

// Reads the group backwards, because a layer always ends with its variance, while another layer's
// bias may come before its start.
void FindUncountedLayers(const Group& group, bool follows_convolution, Layers& layers) {
  const std::vector<Vector>& vectors = group.vectors;
  size_t next_shift = vectors.size();  // The next layer's shift, or the group's end.
  for (size_t i = vectors.size(); i-- > 1;) {
    const Vector& mean = vectors[i - 1];
    const Vector& variance = vectors[i];
    if (mean.named_as_weight || variance.named_as_weight) continue;
    if (variance.is_ones && !mean.is_zeros) continue;  // Training changes both.
    const bool ends_group = i + 1 == vectors.size();
    const bool ends_layer =
        i + 1 == next_shift || (i + 2 == next_shift && next_shift < vectors.size());
    const bool has_shift = i >= 2 && vectors[i - 2].like_shift;
    const bool has_scale = i >= 3 && vectors[i - 3].like_scale;
    const size_t position = group.first + i;
    if (!variance.like_variance) {
      // The variance may be negative because an optimiser has treated it as a weight.
      if (variance.has_negative && ends_group && has_scale && has_shift && !mean.like_scale) {
        layers.possible.push_back(position);
      }
    } else if (has_shift && int{ends_layer} + int{mean.like_shift} + int{has_scale} >= 2) {
      // Without a scale, the vectors could also be two biases and the weight of a norm.
      (has_scale || follows_convolution ? layers.certain : layers.possible).push_back(position);
      next_shift = i -= 2;
    } else if (ends_group && !mean.like_scale) {
      layers.possible.push_back(position);
    } else if (ends_group && has_scale) {
      layers.all_positive.push_back(position);
    }
  }
}

// Some clients convert every tensor to floats. The counter after each PyTorch layer is then a float
// with a whole value. Returns these counters if every layer has one, and otherwise nothing.
Result<std::vector<size_t>> FindFloatCounters(std::span<const TensorSpec> tensors,
                                              std::span<const size_t> variances,
                                              const TensorReader& read) {
  std::vector<size_t> counters;
  for (const size_t variance : variances) {
    const size_t next = variance + 1;
    const bool is_scalar = next < tensors.size() && IsFloat(tensors[next].type.dtype) &&
                           tensors[next].type.shape.empty() && !IsNamedAsWeight(tensors[next]);
    const double value = is_scalar ? FEDAGG_TRY(read(next, 1)).front() : -1;
    if (value < 0 || value != std::floor(value)) return std::vector<size_t>();
    counters.push_back(next);
  }
  return counters;
}

void AddMeansAndVariances(std::span<const size_t> variances, std::vector<size_t>& positions) {
  for (const size_t variance : variances)
    positions.insert(positions.end(), {variance - 1, variance});
}

}  // namespace

bool NamesExplainAllVectors(const Schema& schema, const std::vector<bool>& buffers) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    const TensorSpec& tensor = schema.tensors()[i];
    if (buffers[i] || !IsFloat(tensor.type.dtype) || tensor.type.shape.size() > 1) continue;
    if (!IsNamedAsWeight(tensor)) return false;
  }
  return true;
}

Result<BatchNormTensors> FindBatchNorm(const Schema& schema, const TensorReader& read) {
  if (!schema.ordered()) return BatchNormTensors{};
  const auto tensors = schema.tensors();
  Layers counted;
  Layers uncounted;
  for (const Group& group : FEDAGG_TRY(ReadGroups(tensors, read))) {
    if (IsSortedLayer(tensors, group, counted)) {
      counted.certain.push_back(group.first + 1);
    } else if (group.end() < tensors.size() && IsCounter(tensors[group.end()].type)) {
      FindCountedLayer(group, counted);
    } else {
      FindUncountedLayers(group, group.first > 0 && tensors[group.first - 1].type.shape.size() > 3,
                          uncounted);
    }
  }

  BatchNormTensors found{FEDAGG_TRY(FindFloatCounters(tensors, uncounted.certain, read))};
  AddMeansAndVariances(counted.certain, found.certain);
  AddMeansAndVariances(counted.possible, found.doubtful);
  const auto is_matrix = [](const TensorSpec& tensor) { return tensor.type.shape.size() > 1; };
  if (!uncounted.certain.empty()) {
    // The model certainly has BatchNorm without counters, so the ambiguous layers count too.
    for (const auto* variances :
         {&uncounted.certain, &uncounted.possible, &uncounted.all_positive}) {
      AddMeansAndVariances(*variances, found.certain);
    }
  } else if (counted.certain.empty() && std::ranges::any_of(tensors, is_matrix)) {
    AddMeansAndVariances(uncounted.possible, found.doubtful);
  }
  std::ranges::sort(found.certain);
  std::ranges::sort(found.doubtful);
  return found;
}

}  // namespace fedagg
