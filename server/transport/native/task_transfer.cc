#include "server/transport/native/task_transfer.h"

#include <array>
#include <functional>
#include <utility>

#include "core/text/text.h"
#include "core/text/units.h"
#include "proto/native/codec.h"
#include "proto/native/compression.h"
#include "proto/native/secure.h"

namespace fedagg::native {
namespace {

constexpr size_t kMaxFailureBytes = 1024;
// A link must carry two small chunks in each stall timeout, so a large chunk may take two timeouts.
// The third timeout allows for a reconnect.
constexpr int kTimeoutsPerLargeChunk = 3;

// What all the native clients of one global model share.
struct SharedModel {
  v1::GlobalModel description;
  std::shared_ptr<ChunkChecksums> checksums;
};

const SharedModel& SharedModelOf(const Task& task) {
  return *std::any_cast<const std::shared_ptr<const SharedModel>&>(task.encoding);
}

v1::Task::Kind KindOf(TaskKind kind) {
  constexpr std::array kKinds = {v1::Task::PROPERTIES, v1::Task::PARAMETERS, v1::Task::FIT,
                                 v1::Task::EVALUATE,   v1::Task::SYNC,       v1::Task::PLAN,
                                 v1::Task::SECURE};
  return kKinds[static_cast<size_t>(kind)];
}

std::shared_ptr<const Schema> SchemaOf(const GlobalModel& model) {
  return model.values != nullptr ? model.values->shared_schema() : nullptr;
}

}  // namespace

v1::GlobalModel Describe(const GlobalModel& model) {
  v1::GlobalModel description;
  description.set_round(model.version.round);
  description.set_digest(model.version.digest);
  description.set_unordered(!model.values->schema().ordered());
  ToProto(model.values->schema(), *description.mutable_tensors());
  if (model.patches != nullptr) ToProto(*model.patches, *description.mutable_compression());
  return description;
}

Encoding Encode(const GlobalModel& model) {
  if (model.values == nullptr) return {};
  return std::make_shared<const SharedModel>(
      SharedModel{Describe(model), std::make_shared<ChunkChecksums>(model.values->schema())});
}

std::string FailureText(const Error& error) {
  return ToText(Truncate(error.message, kMaxFailureBytes));
}

Error NoProgress(std::string_view direction, Duration limit) {
  return Fail("its {} made no progress within the --stall-timeout of {}", direction,
              FormatDuration(limit));
}

TaskTransfer::TaskTransfer(Task task)
    : task_(std::move(task)), kind_(KindOf(task_.kind)), schema_(SchemaOf(task_.model)) {}

// The FINISH task has the id 0. That is free, because the coordinator's ids start at 1.
TaskTransfer::TaskTransfer(Result<GlobalModel> ending)
    : task_{.model = ending.ok() ? std::move(*ending) : GlobalModel{}},
      kind_(v1::Task::FINISH),
      schema_(SchemaOf(task_.model)),
      run_failure_(ending.ok() ? "" : FailureText(ending.error())),
      record_hash_(task_.model.record_hash) {
  task_.encoding = Encode(task_.model);
}

void TaskTransfer::Restart() {
  task_sent_ = answered_on_this_stream_ = false;
  download_.reset();
  credit_.reset();
}

std::optional<ServerFrame> TaskTransfer::Next(uint64_t window, bool large_chunks) {
  ServerFrame frame;
  v1::ServerMessage& message = frame.message;
  if (!std::exchange(task_sent_, true)) {
    FillTask(*message.mutable_task());
    return frame;
  }
  if (download_ && !download_->done()) {
    frame.chunk_data = download_->Next(*message.mutable_chunk());
    return frame;
  }
  if (stage_ != Stage::kUploading || !answered_on_this_stream_) return std::nullopt;
  const uint64_t received = upload_->received();
  if (!credit_) {
    credit_ = received;
    message.mutable_fetch()->set_task(id());
    message.mutable_fetch()->set_offset(received);
    message.mutable_fetch()->set_large_chunks(large_chunks && window >= kLargeChunkBytes);
    return frame;
  }
  if (*credit_ >= std::min(upload_->size(), received + window - window / 8)) return std::nullopt;
  credit_ = received + window;
  message.mutable_credit()->set_task(id());
  message.mutable_credit()->set_until(*credit_);
  return frame;
}

void TaskTransfer::FillTask(v1::Task& task) const {
  task.set_id(id());
  task.set_kind(kind_);
  task.set_failure(run_failure_);
  task.set_record_hash(record_hash_);
  if (task_.secure != nullptr) *task.mutable_secure() = ToProto(*task_.secure);
  ToProto(task_.config, *task.mutable_config());
  ToProto(task_.app, *task.mutable_app());
  if (task_.encoding.has_value()) *task.mutable_model() = SharedModelOf(task_).description;
}

std::optional<Error> TaskTransfer::CheckStall(TimePoint now, Duration limit) const {
  const bool uploading = stage_ == Stage::kUploading;
  if (!uploading && !is_downloading()) return std::nullopt;
  if (now - last_progress_ < limit) return std::nullopt;
  if (now - last_traffic_ < limit && now - last_progress_ < kTimeoutsPerLargeChunk * limit)
    return std::nullopt;
  return NoProgress(uploading ? "upload" : "download", limit);
}

GlobalModel TaskTransfer::SourceOf(const v1::Fetch& fetch) const {
  const auto& set = task_.model.patches;
  if (fetch.patch() == 0) return task_.model;
  if (set == nullptr || fetch.patch() > set->patches.size()) return {};
  const PatchSet::Patch& patch = set->patches[fetch.patch() - 1];
  return {patch.bytes, patch.version};
}

Status TaskTransfer::OnFetch(const v1::Fetch& fetch, TimePoint now) {
  const bool is_whole = fetch.patch() == 0;
  if (is_whole && schema_ != nullptr && fetch.offset() == WireSize(*schema_)) {
    EndDownload();
    return {};
  }
  SealedModel source = SourceOf(fetch).values;
  if (source == nullptr) return Fail("it fetched a model that is not on offer");
  download_ = FEDAGG_TRY(
      Sender::For(fetch, std::move(source), is_whole ? SharedModelOf(task_).checksums : nullptr));
  if (std::exchange(downloaded_patch_, fetch.patch()) != fetch.patch()) downloaded_.reset();
  if (downloaded_ < fetch.offset()) {
    downloaded_ = fetch.offset();
    last_progress_ = now;
  }
  return {};
}

void TaskTransfer::OnHeartbeat(const v1::Heartbeat& heartbeat, TimePoint now) {
  if (!download_ || heartbeat.received() <= downloaded_) return;
  if (heartbeat.received() > download_->sent()) return;
  downloaded_ = heartbeat.received();
  last_progress_ = now;
}

void TaskTransfer::EndDownload() {
  download_.reset();
  downloaded_.reset();
  task_.model = {};
}

void TaskTransfer::OnAnswer(const v1::Answer& answer, TimePoint now) {
  answered_on_this_stream_ = true;
  if (stage_ != Stage::kUnanswered || kind_ == v1::Task::FINISH) return;
  EndDownload();
  answered_at_ = now;
  stage_ = Stage::kComplete;
  if (const Status usable = ParseAnswer(answer); !usable.ok()) Refuse(usable.error());
}

Status TaskTransfer::ParseAnswer(const v1::Answer& answer) {
  const bool has_no_parameters = kind_ == v1::Task::PARAMETERS &&
                                 answer.outcome() == v1::Answer::DONE && answer.tensors().empty();
  if (answer.outcome() == v1::Answer::NOT_IMPLEMENTED || has_no_parameters) {
    answer_ = NotImplemented{};
    return {};
  }
  if (answer.outcome() != v1::Answer::DONE) {
    return Error{"it failed: " + Truncate(answer.failure(), kMaxFailureBytes),
                 ErrorCode::kTaskFailed};
  }
  const char* const values = kind_ == v1::Task::PROPERTIES ? "properties" : "metrics";
  TaskResponse response{.examples = answer.examples(),
                        .values = FEDAGG_TRY(FromProto(answer.values()).In(values))};
  if (kind_ == v1::Task::EVALUATE && !answer.without_loss()) response.loss = answer.loss();
  if (!answer.warning().empty()) response.warning = Truncate(answer.warning(), kMaxFailureBytes);
  const bool has_tensors = task_.secure != nullptr
                               ? std::holds_alternative<secure::MaskRequest>(*task_.secure)
                               : kind_ == v1::Task::FIT || kind_ == v1::Task::PARAMETERS;
  if (task_.secure != nullptr && !has_tensors) {
    response.secure =
        std::make_shared<secure::Reply>(FEDAGG_TRY(FromProto(answer.secure(), *task_.secure)));
  }
  answer_ = std::move(response);
  if (!has_tensors) return {};

  auto sent = FEDAGG_TRY(FromProto(answer.tensors()));
  if (answer.is_patch()) return OpenPatch(answer, *sent);
  sink_ = std::make_shared<UploadSink>(FEDAGG_TRY(UploadSink::Open(task_.target, std::move(sent))));
  stage_ = Stage::kAwaitingSlot;
  return {};
}

Status TaskTransfer::OpenPatch(const v1::Answer& answer, const Schema& sent) {
  const v1::GlobalModel* model =
      kind_ == v1::Task::FIT ? &SharedModelOf(task_).description : nullptr;
  if (model == nullptr || !model->has_compression()) return Fail("it sent a patch unasked");
  if (answer.base_checksum() != model->compression().checksum()) {
    return Fail("its patch is of another model than the one that it was sent");
  }
  const PatchFormat format = FEDAGG_TRY(FromProto(model->compression(), schema_));
  FEDAGG_TRY(sent.Match(std::array{TensorType{DType::kU8, {format.size()}}}).In("its patch"));
  if (format.has(Coding::kStep)) std::get<TaskResponse>(answer_).codec = NameOf(format.codec);

  // Without its base, the answer is too late for any round. So its bytes are not fetched.
  SealedModel base = task_.target.base.lock();
  if (base == nullptr) return {};
  sink_ = std::make_shared<UploadSink>(FEDAGG_TRY(UploadSink::Open(task_.target, schema_)));
  patch_ = FEDAGG_TRY(PatchUpload::Open(format, std::move(base), sink_));
  stage_ = Stage::kAwaitingSlot;
  return {};
}

void TaskTransfer::OnSlotReserved(Result<std::shared_ptr<Model>> slot, TimePoint now) {
  if (!slot.ok()) return Refuse(slot.error());
  sink_->Begin(*std::move(slot));
  if (patch_ != nullptr) {
    upload_.emplace(patch_->schema(),
                    [patch = patch_](size_t, size_t, Rope bytes) { patch->Take(bytes); });
  } else {
    upload_.emplace(sink_->sent(), std::bind_front(&UploadSink::Write, sink_));
  }
  last_progress_ = now;
  stage_ = upload_->done() ? Stage::kComplete : Stage::kUploading;
}

Status TaskTransfer::OnChunk(const v1::Chunk& chunk, Rope data, TimePoint now) {
  if (stage_ != Stage::kUploading || chunk.offset() >= credit_.value_or(0)) {
    return Fail("it sent a chunk that nobody asked for");
  }
  FEDAGG_TRY(upload_->Take(chunk, data));
  last_progress_ = now;
  if (upload_->done()) stage_ = Stage::kComplete;
  return {};
}

void TaskTransfer::Refuse(Error error) {
  EndDownload();
  upload_.reset();
  patch_.reset();
  sink_.reset();
  answer_ = std::move(error);
  stage_ = Stage::kComplete;
}

Reply TaskTransfer::TakeReply() && {
  FEDAGG_CHECK(stage_ == Stage::kComplete);
  if (!upload_) return {task_.id, std::move(answer_)};
  upload_.reset();
  patch_.reset();
  Result<Update> update = std::move(*std::exchange(sink_, nullptr)).Seal();
  if (!update.ok()) return {task_.id, update.error()};
  return {task_.id, std::move(answer_), *std::move(update)};
}

}  // namespace fedagg::native
