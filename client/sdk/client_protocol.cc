#include "client/sdk/client_protocol.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/log/log.h"
#include "core/text/text.h"
#include "proto/native/codec.h"
#include "proto/native/secure.h"

namespace fedagg::sdk {

using v1::Task;

bool TaskKey::operator==(const TaskKey& other) const {
  const auto is_nan = [](const Scalar& value) {
    return std::holds_alternative<double>(value) && std::isnan(std::get<double>(value));
  };
  const auto same = [&](const auto& a, const auto& b) {
    return a.first == b.first && (a.second == b.second || (is_nan(a.second) && is_nan(b.second)));
  };
  return kind == other.kind && version == other.version && run_failure == other.run_failure &&
         record_hash == other.record_hash && secure == other.secure &&
         std::ranges::equal(config, other.config, same) && std::ranges::equal(app, other.app, same);
}

Outcome Failure(const Error& error) {
  Outcome outcome;
  outcome.answer.set_outcome(v1::Answer::FAILED);
  outcome.answer.set_failure(native::ToText(Truncate(error.message, 1024)));
  return outcome;
}

Status ClientProtocol::OnMessage(const native::ServerFrame& frame) {
  if (left_) return {};
  const v1::ServerMessage& message = frame.message;
  if (message.has_welcome()) {
    OnWelcome(message.welcome());
  } else if (message.has_task()) {
    const Status accepted = OnTask(message.task());
    if (accepted.ok() || message.task().kind() == Task::FINISH) return accepted;
    LogWarning("cannot take a task: {}", accepted.error().message);
    QueueAnswer(Failure(accepted.error()));
  } else if (message.has_chunk() && IsOpen(message.chunk().task())) {
    return OnChunk(message.chunk(), frame.chunk_data.rope());
  } else if (message.has_fetch() && IsOpen(message.fetch().task())) {
    if (!open_task_->answer || open_task_->answer->model == nullptr)
      return Fail("there is nothing to fetch");
    open_task_->upload =
        FEDAGG_TRY(native::Sender::For(message.fetch(), open_task_->answer->model));
  } else if (message.has_credit() && IsOpen(message.credit().task())) {
    open_task_->credit = message.credit().until();
  } else if (message.has_receipt() && IsOpen(message.receipt().task())) {
    OnReceipt(message.receipt());
  }
  return {};
}

void ClientProtocol::OnWelcome(const v1::Welcome& welcome) {
  outbox_.clear();
  open_task_.reset();
  if (cached_ && !welcome.resumed()) cached_->acknowledged = false;
}

Status ClientProtocol::OnTask(const Task& task) {
  open_task_ = OpenTask{task.id(), {.kind = task.kind(), .run_failure = task.failure()}};
  TaskKey& key = open_task_->key;
  key.config = FEDAGG_TRY(native::FromProto(task.config()));
  key.app = FEDAGG_TRY(native::FromProto(task.app()));
  key.record_hash = task.record_hash();
  if (task.has_secure()) {
    key.secure = task.secure().SerializeAsString();
    open_task_->secure = FEDAGG_TRY(native::FromProto(task.secure()));
  }
  if (key.kind == Task::PROPERTIES) {
    if (busy() && properties_) {
      QueueAnswer(*properties_);
    } else {
      MarkReady();
    }
    return {};
  }

  if (task.has_model()) key.version = {task.model().round(), task.model().digest()};
  if (cached_ && cached_->key == key && !cached_->acknowledged) {
    QueueAnswer(cached_->outcome);
    return {};
  }
  cached_.reset();
  if (key.kind == Task::FINISH && !wants_final_model_) key.version.reset();
  if (key.version) return FetchModel(task.model());
  if (key.kind == Task::FIT || key.kind == Task::EVALUATE) return Fail("the task has no model");
  MarkReady();
  return {};
}

Status ClientProtocol::FetchModel(const v1::GlobalModel& model) {
  const TensorOrder order = model.unordered() ? TensorOrder::kUnknown : TensorOrder::kKnown;
  auto schema = FEDAGG_TRY(native::FromProto(model.tensors(), order).In("the server's model"));
  if (running_ == open_task_->key) {
    v1::Fetch nothing;
    nothing.set_offset(native::WireSize(*schema));
    QueueFetch(nothing);
    return {};
  }
  FEDAGG_TRY(download_.Want(model, std::move(schema)).In("the server's model"));
  QueueFetch(download_.NextFetch());
  if (download_.done()) MarkReady();
  return {};
}

Status ClientProtocol::OnChunk(const v1::Chunk& chunk, Rope data) {
  const auto& version = open_task_->key.version;
  if (!version || !download_.is_for(*version)) return Fail("a chunk came unasked");
  if (FEDAGG_TRY(download_.Take(chunk, data))) QueueFetch(download_.NextFetch());
  if (download_.done()) MarkReady();
  return {};
}

void ClientProtocol::OnReceipt(const v1::Receipt& receipt) {
  const bool done = open_task_->answer && open_task_->answer->answer.outcome() == v1::Answer::DONE;
  const bool accepted = done && receipt.refusal().empty();
  if (done && !accepted)
    LogWarning("the server refused this client's answer: {}", receipt.refusal());
  if (cached_ && cached_->key == open_task_->key) {
    cached_->acknowledged = true;
    if (!accepted) cached_.reset();
  }
  open_task_.reset();
}

// Called when the open task has all its inputs. If the user's code is already doing the same work,
// the task waits for that result.
void ClientProtocol::MarkReady() {
  open_task_->ready = running_ != open_task_->key;
  if (open_task_->key.kind == Task::FINISH) Leave();
}

std::optional<Job> ClientProtocol::TakeJob() {
  if (!open_task_ || !std::exchange(open_task_->ready, false)) return std::nullopt;
  running_ = open_task_->key;
  Job job{.key = open_task_->key, .secure = open_task_->secure};
  if (!job.key.version) return job;
  FEDAGG_CHECK(download_.done());
  job.model = download_.model();
  job.format = download_.format();
  if (job.key.kind == Task::FIT && !job.format) download_.Release();
  return job;
}

void ClientProtocol::Complete(Outcome outcome) {
  TaskKey key = *std::exchange(running_, std::nullopt);
  if (open_task_ && open_task_->key == key && !open_task_->answer) QueueAnswer(outcome);
  if (key.kind == Task::PROPERTIES) {
    properties_ = std::move(outcome);
  } else {
    cached_ = CachedResult{std::move(key), std::move(outcome)};
  }
}

void ClientProtocol::Leave() {
  if (std::exchange(left_, true)) return;
  outbox_.clear();
  outbox_.emplace_back().mutable_goodbye();
}

void ClientProtocol::QueueFetch(v1::Fetch fetch) {
  fetch.set_task(open_task_->id);
  *outbox_.emplace_back().mutable_fetch() = std::move(fetch);
}

void ClientProtocol::QueueAnswer(const Outcome& outcome) {
  open_task_->answer = outcome;
  if (left_) return;
  v1::Answer& answer = *outbox_.emplace_back().mutable_answer() = outcome.answer;
  answer.set_task(open_task_->id);
  if (outcome.model != nullptr) native::ToProto(outcome.model->schema(), *answer.mutable_tensors());
}

bool ClientProtocol::has_message() const {
  if (!outbox_.empty()) return true;
  if (left_ || !open_task_ || !open_task_->upload) return false;
  return !open_task_->upload->done() && open_task_->upload->sent() < open_task_->credit;
}

std::optional<native::ClientFrame> ClientProtocol::Next() {
  if (!has_message()) return std::nullopt;
  native::ClientFrame frame;
  if (!outbox_.empty()) {
    frame.message = std::move(outbox_.front());
    outbox_.pop_front();
  } else {
    frame.chunk_data = open_task_->upload->Next(*frame.message.mutable_chunk());
  }
  return frame;
}

native::ClientFrame ClientProtocol::Heartbeat() const {
  native::ClientFrame frame;
  frame.message.mutable_heartbeat()->set_received(download_.received());
  return frame;
}

}  // namespace fedagg::sdk
