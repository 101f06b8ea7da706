#include "core/update/upload_sink.h"

#include <algorithm>

#include "core/tensor/safetensors.h"
#include "core/update/convert.h"
#include "core/update/match.h"

namespace fedagg {
namespace {

// The layout that `sent` proposes in place of the model's; null if it may propose none.
Result<std::shared_ptr<const Schema>> ProposedLayout(const Schema& model,
                                                     const std::shared_ptr<const Schema>& sent) {
  const auto places = MatchTensors(model, *sent, [](DType theirs, DType own) {
    return MayStandFor(theirs, own) || IsFloatForInteger(theirs, own);
  });
  if (!places.ok()) return HasOnlyIntegers(model) && !HasOnlyIntegers(*sent) ? sent : nullptr;
  std::vector<TensorSpec> specs(model.tensors().begin(), model.tensors().end());
  for (size_t i = 0; const TensorSpec& tensor : sent->tensors()) {
    DType& dtype = specs[(*places)[i++]].type.dtype;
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
  } else if (auto places = MatchTensors(sink.target_.store->schema(), *sink.sent_); places.ok()) {
    sink.places_ = *std::move(places);
    return sink;
  } else {
    if (sink.target_.takes_proposals) {
      sink.own_layout_ = FEDAGG_TRY(ProposedLayout(sink.target_.store->schema(), sink.sent_));
    }
    if (sink.own_layout_ == nullptr) return places.error();
    sink.misfit_ = places.error().message;
  }
  FEDAGG_TRY(CheckSafetensorsNames(*sink.own_layout_));
  sink.places_ = FEDAGG_TRY(MatchTensors(*sink.own_layout_, *sink.sent_));
  return sink;
}

Result<std::shared_ptr<Model>> UploadSink::Reserve(TimePoint since) const {
  if (own_layout_ == nullptr) return target_.store->ReserveUpload(since);
  const auto& folder = target_.spill_folder;
  return std::make_shared<Model>(
      FEDAGG_TRY(folder ? Model::Spilled(own_layout_, *folder) : Model::Allocate(own_layout_)));
}

void UploadSink::Write(size_t tensor, size_t offset, Bytes bytes) {
  const size_t place = places_[tensor];
  const DType sent = sent_->tensors()[tensor].type.dtype;
  if (!NeedsConversion(sent, model_->schema().tensors()[place].type.dtype)) {
    const std::span<std::byte> target = model_->tensor(place).subspan(offset, bytes.size());
    std::ranges::copy(bytes, target.begin());
    model_->Evict(target);
    return;
  }

  const size_t size = SizeOf(ComponentOf(sent));
  if (!cut_value_.empty()) {
    const Bytes rest = bytes.first(std::min(bytes.size(), size - cut_value_.size()));
    cut_value_.insert(cut_value_.end(), rest.begin(), rest.end());
    if (cut_value_.size() < size) return;
    offset += rest.size();
    bytes = bytes.subspan(rest.size());
    WriteConverted(tensor, offset - size, cut_value_);
  }
  const size_t whole = bytes.size() - bytes.size() % size;
  WriteConverted(tensor, offset, bytes.first(whole));
  cut_value_.assign(bytes.subspan(whole).begin(), bytes.subspan(whole).end());
}

void UploadSink::WriteConverted(size_t tensor, size_t offset, Bytes bytes) {
  if (!converted_.ok()) return;
  const size_t place = places_[tensor];
  const DType from = ComponentOf(sent_->tensors()[tensor].type.dtype);
  const DType to = ComponentOf(model_->schema().tensors()[place].type.dtype);
  const size_t first = offset / SizeOf(from);
  const std::span<std::byte> target =
      model_->tensor(place).subspan(first * SizeOf(to), bytes.size() / SizeOf(from) * SizeOf(to));
  converted_ = ConvertFloats(from, bytes, to, target, first);
  if (!converted_.ok()) converted_ = std::move(converted_).In(model_->schema().Label(place));
  model_->Evict(target);
}

std::string UploadSink::FirstConversion() const {
  for (size_t i = 0; i < places_.size(); ++i) {
    const DType sent = sent_->tensors()[i].type.dtype;
    const DType own = model_->schema().tensors()[places_[i]].type.dtype;
    if (NeedsConversion(sent, own)) return DescribeConversion(sent, own);
  }
  return {};
}

Result<Update> UploadSink::Seal() && {
  FEDAGG_TRY(converted_);
  Update update{.conversion = FirstConversion(), .misfit = misfit_};
  if (own_layout_ == nullptr) {
    update.replaced = FEDAGG_TRY(target_.fixed->Extract(*model_));
    update.model = FEDAGG_TRY(fedagg::Seal(std::move(model_)));
  } else {
    update.model = FEDAGG_TRY(fedagg::Seal(std::move(model_), Infinities::kAllowed));
    update.summary = std::make_shared<ModelSummary>(ModelSummary::Of(*update.model));
  }
  return update;
}

Result<Update> Upload(UploadTarget target, const Model& sent) {
  UploadSink sink = FEDAGG_TRY(UploadSink::Open(std::move(target), sent.shared_schema()));
  sink.Begin(FEDAGG_TRY(sink.Reserve(Clock::now())));
  for (size_t i = 0; i < sent.schema().tensors().size(); ++i) {
    sink.Write(i, 0, sent.tensor(i));
    sent.Evict(sent.tensor(i));
  }
  return std::move(sink).Seal();
}

}  // namespace fedagg
