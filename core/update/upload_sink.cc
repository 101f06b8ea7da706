#include "core/update/upload_sink.h"

#include <algorithm>
#include <mutex>

#include "core/tensor/safetensors.h"
#include "core/tensor/values.h"
#include "core/text/units.h"
#include "core/update/convert.h"
#include "core/update/match.h"

namespace fedagg {
namespace {

// Values are written and checked in steps of this size, so that the check finds them in the cache.
constexpr size_t kWriteStepBytes = size_t{256} << 10;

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
  } else if (auto positions = MatchTensors(sink.target_.store->schema(), *sink.sent_);
             positions.ok()) {
    sink.positions_ = *std::move(positions);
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
  sink.positions_ = FEDAGG_TRY(MatchTensors(*sink.own_layout_, *sink.sent_));
  return sink;
}

Result<std::shared_ptr<Model>> UploadSink::Reserve(TimePoint since) const {
  if (own_layout_ == nullptr) return target_.store->ReserveUpload(since);
  const auto& folder = target_.spill_folder;
  return std::make_shared<Model>(
      FEDAGG_TRY(folder ? Model::Spilled(own_layout_, *folder) : Model::Allocate(own_layout_)));
}

template <typename Fill>
void UploadSink::FillAndCheck(size_t position, size_t offset, size_t size, Fill fill) {
  if (!written_.ok()) return;
  const DType dtype = ComponentAt(model_->schema(), position);
  const size_t lead = offset % SizeOf(dtype);  // The earlier bytes of a value that was split.
  const Bytes target = model_->tensor(position).subspan(offset - lead, lead + size);
  Result<Buffer> view = model_->View(target);
  written_ = view.ok() ? fill(view->bytes().subspan(lead)) : view.error();
  if (written_.ok() && are_values_valid_) are_values_valid_ = CheckValues(dtype, view->bytes()).ok();
  model_->Evict(target);
}

void UploadSink::Write(size_t tensor, size_t offset, Rope bytes) {
  const size_t position = positions_[tensor];
  const bool converts = NeedsConversion(sent_->tensors()[tensor].type.dtype,
                                        model_->schema().tensors()[position].type.dtype);
  for (const size_t end = offset + bytes.size(); !bytes.empty();) {
    const size_t begin = end - bytes.size();
    if (converts) {
      ConvertPiece(tensor, begin, bytes.TakePiece());
      continue;
    }
    const Rope step = bytes.Take(std::min(bytes.size(), kWriteStepBytes));
    FillAndCheck(position, begin, step.size(), [&](std::span<std::byte> out) {
      step.CopyTo(out);
      return Status();
    });
  }
}

void UploadSink::ConvertPiece(size_t tensor, size_t offset, Bytes bytes) {
  const size_t size = SizeOf(ComponentAt(*sent_, tensor));
  if (!partial_value_.empty()) {
    const Bytes rest = bytes.first(std::min(bytes.size(), size - partial_value_.size()));
    partial_value_.insert(partial_value_.end(), rest.begin(), rest.end());
    if (partial_value_.size() < size) return;
    offset += rest.size();
    bytes = bytes.subspan(rest.size());
    ConvertWholeValues(tensor, offset - size, partial_value_);
  }
  const size_t whole = bytes.size() - bytes.size() % size;
  ConvertWholeValues(tensor, offset, bytes.first(whole));
  partial_value_.assign(bytes.subspan(whole).begin(), bytes.subspan(whole).end());
}

void UploadSink::ConvertWholeValues(size_t tensor, size_t offset, Bytes bytes) {
  const size_t position = positions_[tensor];
  const DType from = ComponentAt(*sent_, tensor);
  const DType to = ComponentAt(model_->schema(), position);
  const size_t first = offset / SizeOf(from);
  const size_t count = bytes.size() / SizeOf(from);
  FillAndCheck(position, first * SizeOf(to), count * SizeOf(to), [&](std::span<std::byte> out) {
    Status converted = ConvertFloats(from, bytes, to, out, first);
    return converted.ok() ? converted : std::move(converted).In(model_->schema().Label(position));
  });
}

std::string UploadSink::FirstConversion() const {
  for (size_t i = 0; i < positions_.size(); ++i) {
    const DType sent = sent_->tensors()[i].type.dtype;
    const DType own = model_->schema().tensors()[positions_[i]].type.dtype;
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
