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
  // Under secure aggregation: what a fit from this model is told, and where its masked step goes.
  std::shared_ptr<const secure::Request> fit_terms;
  UploadTarget masked_target;
};

}  // namespace fedagg
