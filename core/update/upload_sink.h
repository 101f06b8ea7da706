#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/update/fixed_values.h"
#include "core/update/frozen_tensors.h"
#include "core/update/summary.h"
#include "core/update/update_store.h"

namespace fedagg {

// The tensors of one answer, complete and checked.
struct Update {
  // Without a `summary`, this has the global model's layout, and zeros where the global model is
  // infinite. With a `summary`, it has its own layout and keeps its infinities.
  std::shared_ptr<Model> model;
  ReplacedInfinities replaced;
  std::string conversion;  // Says which floats were converted, for the log. Empty if none were.

  // Set for initial parameters, and for an update that proposes another layout.
  std::shared_ptr<const ModelSummary> summary;
  // Why that proposal does not fit the global model. Empty if the global model has no tensors.
  std::string mismatch;
};

// The model that the tensors of an answer must match, and the memory that they go to.
struct UploadTarget {
  // Null while the run has no layout yet. Any layout is then accepted.
  std::shared_ptr<UpdateStore> store;
  std::shared_ptr<const FixedValues> fixed;
  // True in round one. An update may then have floats where the model has integers, because those
  // integers may be placeholders.
  bool accepts_proposals = false;
  // The folder for answers that have their own layout. Without it they stay in memory.
  std::optional<std::filesystem::path> spill_folder;
  // The largest model that the server could work with. A larger layout is refused at once.
  size_t max_model_bytes = std::numeric_limits<size_t>::max();
  // Null unless the run has frozen tensors. An answer's values for those are ignored, and neither
  // `store` nor `base` has them.
  std::shared_ptr<const FrozenTensors> frozen;
  // The model that the client's step starts from. It expires when no round can use that step.
  std::weak_ptr<const Model> base;

  // The schema that an answer must match. `store` must not be null.
  const Schema& schema() const { return frozen != nullptr ? frozen->whole() : store->schema(); }
};

// Receives the tensors of one answer, from any transport. It matches them to the model, and it
// converts and checks the values as their bytes arrive. An upload is a transaction: call Open, then
// Begin with the result of Reserve, then Write, then Seal. Destroying the sink at any stage frees
// its memory.
class UploadSink {
 public:
  // Fails if `sent` does not match the target. It takes no memory for the values yet.
  static Result<UploadSink> Open(UploadTarget target, std::shared_ptr<const Schema> sent);

  const std::shared_ptr<const Schema>& sent() const { return sent_; }

  // Returns memory for the values, and may wait as UpdateStore::ReserveUpload does. Any thread may
  // call it before Begin. If the answer has its own layout, the client has chosen the size. A lack
  // of memory or disk then fails only this upload, and does not call the store's `on_out_of_space`.
  Result<std::shared_ptr<Model>> Reserve(TimePoint since) const;
  void Begin(std::shared_ptr<Model> memory) { model_ = std::move(memory); }

  // Writes bytes of the tensor at position `tensor` in sent(). The bytes of a tensor must come in
  // order, but may be split anywhere, even within a value.
  void Write(size_t tensor, size_t offset, Rope bytes);

  // Call this after every byte is written. If a value was not finite, it reads every value again,
  // which takes time.
  Result<Update> Seal() &&;

 private:
  UploadSink(UploadTarget target, std::shared_ptr<const Schema> sent)
      : target_(std::move(target)), sent_(std::move(sent)) {}

  void SetPositions(const std::vector<size_t>& matched);
  Status WriteThroughView(size_t tensor, size_t offset, Rope bytes);
  Status Store(size_t tensor, size_t first, Bytes values, std::span<std::byte> out);
  std::string FirstConversion() const;

  UploadTarget target_;
  std::shared_ptr<const Schema> sent_;
  std::shared_ptr<const Schema> own_layout_;  // Null if the answer fits the model.
  std::string mismatch_;
  // The position in `model_` of each sent tensor. Nothing for a frozen tensor.
  std::vector<std::optional<size_t>> positions_;
  std::shared_ptr<Model> model_;
  // The start of a value whose other bytes are still to come.
  std::vector<std::byte> partial_value_;
  Status written_;                // The first failure to convert or store a value.
  bool are_values_valid_ = true;  // False once a value would fail CheckValues.
};

// Runs all the steps of an UploadSink for a model that is already complete.
Result<Update> Upload(UploadTarget target, const Model& sent);

}  // namespace fedagg
