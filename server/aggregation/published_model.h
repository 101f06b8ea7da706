#pragma once

#include <map>

#include "server/transport/channel.h"

namespace fedagg {

// A committed model, in each form that the run's clients need.
struct PublishedModel {
  GlobalModel exact;
  std::map<Codec, GlobalModel> copies;  // One for each codec of the run, other than Codec::kNone.
  // What steps from this model are measured from. It has no frozen tensors, and may be spilled.
  SealedModel base;
};

}  // namespace fedagg
