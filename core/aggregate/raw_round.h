#pragma once

#include <string>
#include <vector>

#include "core/tensor/schema.h"

// Describes updates that are in the caller's memory, and whose values have not been checked.
namespace fedagg {

// The address of each tensor of a schema. Values are little-endian and in C order, at any
// alignment.
using TensorData = std::vector<const std::byte*>;

struct RawUpdate {
  std::string name;
  double weight = 1;
  TensorData tensors;
  // The dtype of each tensor. MayStandFor must accept it for the schema's dtype. Empty if every
  // tensor has the schema's dtype.
  std::vector<DType> dtypes;
};

struct RawRound {
  const Schema& schema;
  std::vector<RawUpdate> updates;
  TensorData reference;    // The global model. Empty if there is none.
  bool are_steps = false;  // The user says that the updates are steps from zero.
  // For each tensor, whether an earlier round treated it as a buffer. If empty, this round decides.
  std::vector<bool> buffers;
  bool explain = false;
  // For each tensor, whether it is in the memory of the back end's device in every update, in the
  // reference and in the output. The back end then need not look up each address. May be empty.
  std::vector<bool> on_device;
};

}  // namespace fedagg
