#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/aggregate/pipeline_runner.h"
#include "core/update/update_store.h"

namespace fedagg {

struct RoundResult {
  SealedModel model;
  // The rule's RuleScores, by client.
  std::vector<std::string> kept;
  std::map<std::string, double> scores;
};

// Takes a round's updates as they arrive, and then makes the next model. Under a linear method each
// update is folded into a sum and released at once; under any other they are held to the end,
// and mirrored on the back end's devices as far as those have room.
class Aggregator {
 public:
  // `backend` must outlive the aggregator. The new model takes a slot of `store`. `buffers` has a
  // flag per tensor. Without it the method's list is used, and must fit the store's schema.
  static Result<std::unique_ptr<Aggregator>> Make(Pipeline method, Backend& backend,
                                                  std::shared_ptr<UpdateStore> store,
                                                  std::vector<bool> buffers = {});

  virtual ~Aggregator() = default;

  // Between rounds: goes on with another back end, and takes the memory there that a round cannot
  // do without. After an error it is still there, and may be moved again.
  virtual Status MoveTo(Backend& backend) = 0;

  // `update` has the store's schema, and each client adds at most one per round. Should the back
  // end fail here, Finish reports it.
  virtual void Add(const std::string& client, double weight, SealedModel update) = 0;

  // Ends the round, whether or not it succeeds. Ties go to the first client by name. Clipping and
  // optimisers start from `global`, the model that the clients were sent.
  virtual Result<RoundResult> Finish(const Model& global) = 0;

  // Ends the round with no result.
  virtual void Discard() = 0;

  // As in PipelineRunner.
  virtual std::vector<StateTensor> Carried() = 0;
  virtual Status Resume(uint64_t rounds) = 0;
};

}  // namespace fedagg
