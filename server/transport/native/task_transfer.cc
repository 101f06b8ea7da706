#include "server/transport/native/task_transfer.h"

#include <array>
#include <functional>
#include <utility>

#include "core/text/text.h"
#include "core/text/units.h"
#include "proto/native/codec.h"

namespace fedagg::native {
namespace {

constexpr size_t kMaxFailureBytes = 1024;

v1::Task::Kind KindOf(TaskKind kind) {
  constexpr std::array kKinds = {v1::Task::PROPERTIES, v1::Task::PARAMETERS, v1::Task::FIT,
                                 v1::Task::EVALUATE, v1::Task::SYNC};
  return kKinds[static_cast<size_t>(kind)];
}

std::shared_ptr<const Schema> SchemaOf(const GlobalModel& model) {
  return model.values != nullptr ? model.values->shared_schema() : nullptr;
}

}  // namespace

Encoding Encode(const GlobalModel& model) {
  if (model.values == nullptr) return {};
  auto encoded = std::make_shared<v1::GlobalModel>();
  encoded->set_round(model.version.round);
  encoded->set_digest(model.version.digest);
  encoded->set_unordered(!model.values->schema().ordered());
  ToProto(model.values->schema(), *encoded->mutable_tensors());
  return std::shared_ptr<const v1::GlobalModel>(std::move(encoded));
}

Error NoProgress(std::string_view transfer, Duration limit) {
  return Fail("its {} made no progress within the --stall-timeout of {}", transfer,
              FormatDuration(limit));
}

TaskTransfer::TaskTransfer(Task instruction)
    : instruction_(std::move(instruction)),
      kind_(KindOf(instruction_.kind)),
      schema_(SchemaOf(instruction_.model)) {}

// The coordinator's ids start at 1, which leaves 0 for this.
TaskTransfer::TaskTransfer(Result<GlobalModel> ending)
    : instruction_{.model = ending.ok() ? std::move(*ending) : GlobalModel{}},
      kind_(v1::Task::FINISH),
      schema_(SchemaOf(instruction_.model)),
      run_failure_(ending.ok() ? "" : ToText(Truncate(ending.error().message, kMaxFailureBytes))) {
  instruction_.encoding = Encode(instruction_.model);
}

void TaskTransfer::Restart() {
  announced_ = answered_on_this_stream_ = false;
  download_.reset();
  credit_.reset();
}

bool TaskTransfer::Next(uint64_t window, v1::ServerMessage& message) {
  if (!std::exchange(announced_, true)) {
    Announce(*message.mutable_task());
    return true;
  }
  if (download_ && !download_->done()) {
    download_->Next(*message.mutable_chunk());
    return true;
  }
  if (stage_ != Stage::kUploading || !answered_on_this_stream_) return false;
  const uint64_t received = upload_->received();
  if (!credit_) {
    credit_ = received;
    message.mutable_fetch()->set_task(id());
    message.mutable_fetch()->set_offset(received);
    return true;
  }
  if (*credit_ >= std::min(upload_->size(), received + window - window / 8)) return false;
  credit_ = received + window;
  message.mutable_credit()->set_task(id());
  message.mutable_credit()->set_until(*credit_);
  return true;
}

void TaskTransfer::Announce(v1::Task& task) const {
  task.set_id(id());
  task.set_kind(kind_);
  task.set_failure(run_failure_);
  ToProto(instruction_.config, *task.mutable_config());
  if (instruction_.encoding.has_value()) {
    *task.mutable_model() =
        *std::any_cast<std::shared_ptr<const v1::GlobalModel>>(instruction_.encoding);
  }
}

std::optional<Error> TaskTransfer::Stalled(TimePoint now, Duration limit) const {
  const bool uploading = stage_ == Stage::kUploading;
  if ((!uploading && !downloaded_) || now - progressed_ < limit) return std::nullopt;
  return NoProgress(uploading ? "upload" : "download", limit);
}

Status TaskTransfer::OnFetch(const v1::Fetch& fetch, TimePoint now) {
  if (schema_ != nullptr && fetch.offset() == WireSize(*schema_)) {
    EndDownload();
    return {};
  }
  if (instruction_.model.values == nullptr) return Fail("it fetched a model that is not on offer");
  download_ = FEDAGG_TRY(Sender::For(fetch, instruction_.model.values));
  if (downloaded_ < fetch.offset()) {
    downloaded_ = fetch.offset();
    progressed_ = now;
  }
  return {};
}

void TaskTransfer::OnHeartbeat(const v1::Heartbeat& heartbeat, TimePoint now) {
  if (!download_ || heartbeat.received() <= downloaded_) return;
  if (heartbeat.received() > download_->sent()) return;
  downloaded_ = heartbeat.received();
  progressed_ = now;
}

void TaskTransfer::EndDownload() {
  download_.reset();
  downloaded_.reset();
  instruction_.model.values.reset();
}

void TaskTransfer::OnAnswer(const v1::Answer& answer, TimePoint now) {
  answered_on_this_stream_ = true;
  if (stage_ != Stage::kUnanswered || kind_ == v1::Task::FINISH) return;
  EndDownload();
  answered_ = now;
  stage_ = Stage::kComplete;
  if (const Status usable = Examine(answer); !usable.ok()) Refuse(usable.error());
}

Status TaskTransfer::Examine(const v1::Answer& answer) {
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
  TaskResponse report{.examples = answer.examples(),
                      .values = FEDAGG_TRY(FromProto(answer.values()).In(values))};
  if (kind_ == v1::Task::EVALUATE) report.loss = answer.loss();
  if (!answer.warning().empty()) report.warning = Truncate(answer.warning(), kMaxFailureBytes);
  answer_ = std::move(report);
  if (kind_ != v1::Task::FIT && kind_ != v1::Task::PARAMETERS) return {};

  auto sent = FEDAGG_TRY(FromProto(answer.tensors()));
  sink_ = std::make_shared<UploadSink>(
      FEDAGG_TRY(UploadSink::Open(instruction_.target, std::move(sent))));
  stage_ = Stage::kAwaitingRoom;
  return {};
}

void TaskTransfer::OnRoom(Result<std::shared_ptr<Model>> room, TimePoint now) {
  if (!room.ok()) return Refuse(room.error());
  sink_->Begin(*std::move(room));
  upload_.emplace(sink_->sent(), std::bind_front(&UploadSink::Write, sink_));
  progressed_ = now;
  stage_ = upload_->done() ? Stage::kComplete : Stage::kUploading;
}

Status TaskTransfer::OnChunk(const v1::Chunk& chunk, TimePoint now) {
  if (stage_ != Stage::kUploading || chunk.offset() >= credit_.value_or(0)) {
    return Fail("it sent a chunk that nobody asked for");
  }
  FEDAGG_TRY(upload_->Take(chunk));
  progressed_ = now;
  if (upload_->done()) stage_ = Stage::kComplete;
  return {};
}

void TaskTransfer::Refuse(Error error) {
  EndDownload();
  upload_.reset();
  sink_.reset();
  answer_ = std::move(error);
  stage_ = Stage::kComplete;
}

Reply TaskTransfer::TakeReply() && {
  FEDAGG_CHECK(stage_ == Stage::kComplete);
  if (!upload_) return {instruction_.task, std::move(answer_)};
  upload_.reset();
  Result<Update> update = std::move(*std::exchange(sink_, nullptr)).Seal();
  if (!update.ok()) return {instruction_.task, update.error()};
  return {instruction_.task, std::move(answer_), *std::move(update)};
}

}  // namespace fedagg::native
