// A BatchNorm layer stores vectors of one length: a scale and a shift if it has them, then a mean
// and a variance. PyTorch adds a counter. LayerNorm also has a scale and a shift, but ends with the
// shift, which is zero or has both signs. A variance is never negative, and starts as ones.

#include "core/aggregate/batch_norm.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace fedagg {
namespace {

constexpr auto kWordsForWeights = std::to_array<std::string_view>(
    {"weight", "bias", "gamma", "beta", "kernel", "scale", "lambda", "alpha"});

// What the values of one vector could be.
struct Vector {
  bool has_negative = false;
  bool is_zero = false;
  bool like_scale = false;  // Nearly all of it is positive.
  bool like_shift = false;  // A mean looks the same, unless the layer follows a ReLU.
  bool like_variance = false;
  bool named_as_weight = false;
};

// Consecutive float vectors of one length, and what follows them.
struct Group {
  size_t first = 0;  // The position of its first vector.
  std::vector<Vector> vectors;
  bool integer_follows = false;  // A single one.
  bool whole_float_follows = false;

  size_t end() const { return first + vectors.size(); }
};

bool IsNamedAsWeight(std::string_view name) {
  name.remove_prefix(name.find_last_of("./") + 1);
  return std::ranges::any_of(kWordsForWeights, [&](std::string_view word) {
    return name.find(word) != std::string_view::npos;
  });
}

Vector Classify(std::span<const double> values, std::string_view name) {
  const auto [least, most] = std::ranges::minmax(values);
  const size_t positive = std::ranges::count_if(values, [](double value) { return value > 0; });
  Vector vector{.has_negative = least < 0,
                .is_zero = least == 0 && most == 0,
                .like_scale = 4 * positive > 3 * values.size(),
                .named_as_weight = IsNamedAsWeight(name)};
  vector.like_shift = vector.is_zero || vector.has_negative;
  const bool is_other_constant = values.size() > 1 && least == most && most != 1;
  vector.like_variance = !vector.like_shift && !is_other_constant && !vector.named_as_weight;
  return vector;
}

bool IsFloatVector(const TensorType& type) {
  return IsFloat(type.dtype) && type.shape.size() == 1 && type.shape.front() > 0;
}

// Groups of one vector cannot hold a mean and a variance, and are left out.
Result<std::vector<Group>> ReadGroups(const Schema& schema, const TensorReader& read) {
  const auto tensors = schema.tensors();
  std::vector<Group> groups;
  for (size_t first = 0, end = 1; first < tensors.size(); first = end++) {
    if (!IsFloatVector(tensors[first].type)) continue;
    while (end < tensors.size() && IsFloatVector(tensors[end].type) &&
           tensors[end].type.shape == tensors[first].type.shape) {
      ++end;
    }
    if (end - first < 2) continue;
    Group& group = groups.emplace_back(Group{first});
    for (size_t i = first; i < end; ++i) {
      group.vectors.push_back(Classify(FEDAGG_TRY(read(i)), tensors[i].name));
    }
    if (end == tensors.size()) break;
    const auto& [dtype, shape] = tensors[end].type;
    group.integer_follows =
        IsInteger(dtype) && dtype != DType::kBool && (shape.empty() || shape == Shape{1});
    if (IsFloat(dtype) && shape.empty() && !IsNamedAsWeight(tensors[end].name)) {
      const double value = FEDAGG_TRY(read(end)).front();
      group.whole_float_follows = value >= 0 && value == std::floor(value);
    }
  }
  return groups;
}

// Each list holds the positions of variances. The mean is the tensor before.
struct Layers {
  std::vector<size_t> certain;
  std::vector<size_t> possible;
  std::vector<size_t> all_positive;  // Only in a model that has other such layers.
};

// For a group that an integer follows, which may be the counter of its last two vectors.
void FindCountedLayer(const Group& group, Layers& layers) {
  const Vector& mean = group.vectors[group.vectors.size() - 2];
  const Vector& variance = group.vectors.back();
  if (variance.named_as_weight || mean.named_as_weight) return;
  const bool is_layer_norm = mean.like_scale && variance.like_shift;
  if (is_layer_norm && group.vectors.size() < 4) return;
  (is_layer_norm || variance.has_negative ? layers.possible : layers.certain)
      .push_back(group.end() - 1);
}

// Reads the group from its end, since a layer ends with its variance and a bias may come before it.
void FindUncountedLayers(const Group& group, Layers& layers) {
  const std::vector<Vector>& vectors = group.vectors;
  size_t next_shift = vectors.size();  // Of the layer that follows, or the end of the group.
  for (size_t i = vectors.size(); i-- > 1;) {
    if (!vectors[i].like_variance || vectors[i - 1].named_as_weight) continue;
    const bool ends_layer =
        i + 1 == next_shift || (i + 2 == next_shift && next_shift < vectors.size());
    const bool has_mean = vectors[i - 1].like_shift;
    const bool has_shift = i >= 2 && vectors[i - 2].like_shift;
    const bool has_scale = i >= 3 && vectors[i - 3].like_scale;
    const int signs = int{ends_layer} + int{has_mean} + int{has_scale};
    if (has_shift && signs >= 2) {
      layers.certain.push_back(group.first + i);
      next_shift = i -= 2;
    } else if (ends_layer && i + 1 == vectors.size()) {
      const bool may_be_mean = !vectors[i - 1].like_scale;
      if (may_be_mean) layers.possible.push_back(group.first + i);
      if (!may_be_mean && has_scale) layers.all_positive.push_back(group.first + i);
    }
  }
}

void AddMeansAndVariances(std::span<const size_t> variances, std::vector<size_t>& positions) {
  for (const size_t variance : variances)
    positions.insert(positions.end(), {variance - 1, variance});
}

}  // namespace

Result<BatchNormTensors> FindBatchNorm(const Schema& schema, const TensorReader& read) {
  BatchNormTensors found;
  if (!schema.ordered()) return found;
  const std::vector<Group> groups = FEDAGG_TRY(ReadGroups(schema, read));
  Layers uncounted;
  Layers counted;
  std::vector<size_t> float_counters;
  for (const Group& group : groups) {
    group.integer_follows ? FindCountedLayer(group, counted)
                          : FindUncountedLayers(group, uncounted);
    if (group.whole_float_follows && std::ranges::count(uncounted.certain, group.end() - 1) > 0) {
      float_counters.push_back(group.end());
    }
  }

  AddMeansAndVariances(counted.certain, found.certain);
  AddMeansAndVariances(counted.possible, found.doubtful);
  if (!uncounted.certain.empty()) {
    // The model has BatchNorm without counters, so whatever else looks like it is the same.
    for (const auto* variances :
         {&uncounted.certain, &uncounted.possible, &uncounted.all_positive}) {
      AddMeansAndVariances(*variances, found.certain);
    }
    // Some clients turn every tensor into floats, PyTorch's counters too.
    if (float_counters.size() == uncounted.certain.size()) {
      found.certain.insert(found.certain.end(), float_counters.begin(), float_counters.end());
    }
  } else if (counted.certain.empty() && std::ranges::any_of(schema.tensors(), [](const auto& one) {
               return one.type.shape.size() > 1;
             })) {
    AddMeansAndVariances(uncounted.possible, found.doubtful);
  }
  std::ranges::sort(found.certain);
  std::ranges::sort(found.doubtful);
  return found;
}

}  // namespace fedagg
