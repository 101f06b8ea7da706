#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/update/fixed_values.h"
#include "core/update/summary.h"
#include "core/update/update_store.h"

namespace fedagg {

// The tensors of one answer, complete and checked.
struct Update {
  // In the global model's layout, with zeros where that model is infinite. But with a `summary` it
  // is in a layout of its own, and keeps its infinities.
  SealedModel model;
  ReplacedInfinities replaced;
  std::string conversion;  // For the log: which floats were converted. Empty if none were.

  // For initial parameters, and for an update that proposes another layout.
  std::shared_ptr<const ModelSummary> summary;
  std::string misfit;  // Why such an update does not fit the global model, if that has tensors.
};

// What the tensors of an answer must fit, and where they go.
struct UploadTarget {
  std::shared_ptr<UpdateStore> store;  // Null while there is no layout, when any is taken.
  std::shared_ptr<const FixedValues> fixed;
  // In round one an update may bring floats for the model's integers, which may be placeholders.
  bool takes_proposals = false;
  // Where tensors in a layout of their own go. Without it they stay in memory.
  std::optional<std::filesystem::path> spill_folder;
  // The largest model that the server could work with. A larger layout is refused at once.
  size_t max_model_bytes = std::numeric_limits<size_t>::max();
};

// Receives the tensors of one answer, from any transport. It matches them to the model, converts
// floats as their bytes arrive, and checks the values. An upload is a transaction: Open, Begin with
// the result of Reserve, Write, Seal. Dropping the sink at any stage frees its memory.
class UploadSink {
 public:
  // Fails if `sent` does not fit. It takes no memory for the values yet.
  static Result<UploadSink> Open(UploadTarget target, std::shared_ptr<const Schema> sent);

  const std::shared_ptr<const Schema>& sent() const { return sent_; }

  // Memory for the values. It may wait as UpdateStore::ReserveUpload does, and any thread may call
  // it until Begin. If the answer is not in the model's layout, the client has chosen its size. A
  // lack of memory or disk then fails only this upload, and does not call the store's `on_no_room`.
  Result<std::shared_ptr<Model>> Reserve(TimePoint since) const;
  void Begin(std::shared_ptr<Model> memory) { model_ = std::move(memory); }

  // Takes bytes of the sent tensor at that position. A tensor's bytes come in order, cut anywhere.
  void Write(size_t tensor, size_t offset, Bytes bytes);

  // Once every byte is written. This checks every value, which takes time.
  Result<Update> Seal() &&;

 private:
  UploadSink(UploadTarget target, std::shared_ptr<const Schema> sent)
      : target_(std::move(target)), sent_(std::move(sent)) {}

  // Calls `fill` with an addressable view of `target`, a part of `model_`, unless a write has
  // failed.
  template <typename Fill>
  void WriteThroughView(Bytes target, Fill fill);
  void WriteConverted(size_t tensor, size_t offset, Bytes bytes);
  std::string FirstConversion() const;

  UploadTarget target_;
  std::shared_ptr<const Schema> sent_;
  std::shared_ptr<const Schema> own_layout_;  // Null if the answer fits the model.
  std::string misfit_;
  std::vector<size_t> places_;  // Of each sent tensor, in `model_`.
  std::shared_ptr<Model> model_;
  std::vector<std::byte> cut_value_;  // The first bytes of a value whose rest is yet to come.
  Status written_;                    // The first value that could not be converted or stored.
};

// The same for a model that is all in memory.
Result<Update> Upload(UploadTarget target, const Model& sent);

}  // namespace fedagg
