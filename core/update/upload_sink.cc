#include "core/update/upload_sink.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/tensor/safetensors.h"
#include "core/tensor/values.h"
#include "core/text/units.h"
#include "core/update/convert.h"
#include "core/update/copy_kernel.h"
#include "core/update/match.h"

namespace fedagg {
namespace {

// At most this much of a spilled update is in memory while it is written.
constexpr size_t kWriteStepBytes = size_t{1} << 20;

// Returns the layout that `sent` proposes instead of the model's, or null if `sent` is not a
// valid proposal.
Result<std::shared_ptr<const Schema>> ProposedLayout(const Schema& model,
                                                     const std::shared_ptr<const Schema>& sent) {
  const auto positions = MatchTensors(model, *sent, [](DType theirs, DType own) {
    return MayStandFor(theirs, own) || IsFloatForInteger(theirs, own);
  });
  if (!positions.ok()) return HasOnlyIntegers(model) && !HasOnlyIntegers(*sent) ? sent : nullptr;
  std::vector<TensorSpec> specs(model.tensors().begin(), model.tensors().end());
  for (size_t i = 0; const TensorSpec& tensor : sent->tensors()) {
    DType& dtype = specs[(*positions)[i++]].type.dtype;
    if (IsFloatForInteger(tensor.type.dtype, dtype)) dtype = tensor.type.dtype;
  }
  return Schema::Make(std::move(specs),
                      model.ordered() ? TensorOrder::kKnown : TensorOrder::kUnknown);
}

}  // namespace

Result<UploadSink> UploadSink::Open(UploadTarget target, std::shared_ptr<const Schema> sent) {
  UploadSink sink(std::move(target), std::move(sent));
  if (sink.target_.store == nullptr) {
    if (sink.sent_->tensors().empty()) return Fail("the model has no tensors");
    sink.own_layout_ = sink.sent_;
  } else if (auto positions = MatchTensors(sink.target_.schema(), *sink.sent_); positions.ok()) {
    sink.SetPositions(*positions);
    return sink;
  } else {
    if (sink.target_.accepts_proposals) {
      sink.own_layout_ = FEDAGG_TRY(ProposedLayout(sink.target_.store->schema(), sink.sent_));
    }
    if (sink.own_layout_ == nullptr) return positions.error();
    sink.mismatch_ = positions.error().message;
  }
  if (const size_t bytes = sink.own_layout_->byte_size(); bytes > sink.target_.max_model_bytes) {
    return Fail("its model of {} is over the {} that fit in the server's memory", FormatSize(bytes),
                FormatSize(sink.target_.max_model_bytes));
  }
  FEDAGG_TRY(CheckSafetensorsNames(*sink.own_layout_));
  sink.SetPositions(FEDAGG_TRY(MatchTensors(*sink.own_layout_, *sink.sent_)));
  return sink;
}

void UploadSink::SetPositions(const std::vector<size_t>& matched) {
  for (const size_t position : matched) {
    positions_.push_back(target_.frozen != nullptr ? target_.frozen->PositionInRest(position)
                                                   : position);
  }
}

Result<std::shared_ptr<Model>> UploadSink::Reserve(TimePoint since) const {
  if (own_layout_ == nullptr) return target_.store->ReserveUpload(since);
  const auto& folder = target_.spill_folder;
  return std::make_shared<Model>(
      FEDAGG_TRY(folder ? Model::Spilled(own_layout_, *folder) : Model::Allocate(own_layout_)));
}

void UploadSink::Write(size_t tensor, size_t offset, Rope bytes) {
  if (!positions_[tensor]) return;
  for (; written_.ok() && !bytes.empty(); offset += kWriteStepBytes) {
    const Rope step = bytes.Take(std::min(bytes.size(), kWriteStepBytes));
    written_ = WriteThroughView(tensor, offset, step);
  }
}

// Stores the values that `bytes` completes, and keeps the start of the next value.
Status UploadSink::WriteThroughView(size_t tensor, size_t offset, Rope bytes) {
  const size_t position = *positions_[tensor];
  const size_t sent_size = SizeOf(ComponentAt(*sent_, tensor));
  const size_t own_size = SizeOf(ComponentAt(model_->schema(), position));
  const size_t first = offset / sent_size;
  const size_t end = (offset + bytes.size()) / sent_size;
  const Bytes target = model_->tensor(position).subspan(first * own_size, (end - first) * own_size);
  Buffer view = FEDAGG_TRY(model_->View(target));

  size_t stored = 0;
  const auto store = [&](Bytes values) {
    const size_t count = values.size() / sent_size;
    const size_t before = std::exchange(stored, stored + count);
    return Store(tensor, first + before, values,
                 view.bytes().subspan(before * own_size, count * own_size));
  };
  while (!bytes.empty()) {
    if (partial_value_.empty()) {
      const Bytes piece = bytes.TakePiece();
      const Bytes rest = piece.last(piece.size() % sent_size);
      FEDAGG_TRY(store(piece.first(piece.size() - rest.size())));
      partial_value_.assign(rest.begin(), rest.end());
    } else {
      partial_value_.push_back(bytes.TakeByte());
      if (partial_value_.size() < sent_size) continue;
      FEDAGG_TRY(store(partial_value_));
      partial_value_.clear();
    }
  }
  model_->Evict(target);
  return {};
}

// `values` are whole values of a sent tensor, and start at its element `first`.
Status UploadSink::Store(size_t tensor, size_t first, Bytes values, std::span<std::byte> out) {
  const size_t position = *positions_[tensor];
  const DType sent = sent_->tensors()[tensor].type.dtype;
  const DType own = model_->schema().tensors()[position].type.dtype;
  if (!NeedsConversion(sent, own)) {
    are_values_valid_ &= cpu::CopyAndCheck(ComponentOf(own), values, out.data());
    return {};
  }
  Status converted = ConvertFloats(ComponentOf(sent), values, ComponentOf(own), out, first);
  if (!converted.ok()) return std::move(converted).In(model_->schema().Label(position));
  are_values_valid_ &= CheckValues(ComponentOf(own), out).ok();
  return {};
}

std::string UploadSink::FirstConversion() const {
  for (size_t i = 0; i < positions_.size(); ++i) {
    if (!positions_[i]) continue;
    const DType sent = sent_->tensors()[i].type.dtype;
    const DType own = model_->schema().tensors()[*positions_[i]].type.dtype;
    if (NeedsConversion(sent, own)) return DescribeConversion(sent, own);
  }
  return {};
}

Result<Update> UploadSink::Seal() && {
  FEDAGG_TRY(written_);
  // If address space is limited, only one spilled update at a time may be mapped completely.
  static std::mutex mapping;
  const auto lock =
      model_->is_addressable() ? std::unique_lock<std::mutex>() : std::unique_lock(mapping);
  Model values = FEDAGG_TRY(model_->View());
  values.buffer().ExpectReading();
  Update update{.conversion = FirstConversion(), .mismatch = mismatch_};
  if (own_layout_ == nullptr) {
    update.replaced = FEDAGG_TRY(target_.fixed->Extract(values));
    if (!are_values_valid_) FEDAGG_TRY(values.CheckValues());
  } else {
    if (!are_values_valid_) FEDAGG_TRY(values.CheckValues(Infinities::kAllowed));
    update.summary = std::make_shared<ModelSummary>(ModelSummary::Of(values));
  }
  update.model = std::move(model_);
  return update;
}

Result<Update> Upload(UploadTarget target, const Model& sent) {
  UploadSink sink = FEDAGG_TRY(UploadSink::Open(std::move(target), sent.shared_schema()));
  sink.Begin(FEDAGG_TRY(sink.Reserve(Clock::now())));
  for (size_t i = 0; i < sent.schema().tensors().size(); ++i) {
    const Buffer values = FEDAGG_TRY(sent.View(sent.tensor(i)));
    const Bytes bytes = values.bytes();
    sink.Write(i, 0, Rope({&bytes, 1}));
    sent.Evict(sent.tensor(i));
  }
  return std::move(sink).Seal();
}

}  // namespace fedagg
