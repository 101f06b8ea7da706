#include "client/sdk/client_protocol.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/log/log.h"
#include "core/text/text.h"
#include "proto/native/codec.h"

namespace fedagg::sdk {

using v1::Task;

bool Work::operator==(const Work& other) const {
  const auto is_nan = [](const Scalar& value) {
    return std::holds_alternative<double>(value) && std::isnan(std::get<double>(value));
  };
  const auto same = [&](const auto& a, const auto& b) {
    return a.first == b.first && (a.second == b.second || (is_nan(a.second) && is_nan(b.second)));
  };
  return kind == other.kind && version == other.version && run_failure == other.run_failure &&
         std::ranges::equal(config, other.config, same);
}

Outcome Failure(const Error& error) {
  Outcome outcome;
  outcome.answer.set_outcome(v1::Answer::FAILED);
  outcome.answer.set_failure(native::ToText(Truncate(error.message, 1024)));
  return outcome;
}

Status ClientProtocol::OnMessage(const v1::ServerMessage& message) {
  if (left_) return {};
  if (message.has_welcome()) {
    OnWelcome(message.welcome());
  } else if (message.has_task()) {
    const Status taken = OnTask(message.task());
    if (taken.ok() || message.task().kind() == Task::FINISH) return taken;
    LogWarning("cannot take a task: {}", taken.error().message);
    Answer(Failure(taken.error()));
  } else if (message.has_chunk() && IsOpen(message.chunk().task())) {
    return OnChunk(message.chunk());
  } else if (message.has_fetch() && IsOpen(message.fetch().task())) {
    if (!open_->answer || open_->answer->model == nullptr) return Fail("there is nothing to fetch");
    open_->upload = FEDAGG_TRY(native::Sender::For(message.fetch(), open_->answer->model));
  } else if (message.has_credit() && IsOpen(message.credit().task())) {
    open_->credit = message.credit().until();
  } else if (message.has_receipt() && IsOpen(message.receipt().task())) {
    OnReceipt(message.receipt());
  }
  return {};
}

void ClientProtocol::OnWelcome(const v1::Welcome& welcome) {
  outbox_.clear();
  open_.reset();
  if (kept_ && !welcome.resumed()) kept_->receipted = false;
}

Status ClientProtocol::OnTask(const Task& task) {
  open_ = Open{task.id(), {.kind = task.kind(), .run_failure = task.failure()}};
  Work& work = open_->work;
  work.config = FEDAGG_TRY(native::FromProto(task.config()));
  if (work.kind == Task::PROPERTIES) {
    busy() && properties_ ? Answer(*properties_) : Proceed();
    return {};
  }

  if (task.has_model()) work.version = {task.model().round(), task.model().digest()};
  if (kept_ && kept_->work == work && !kept_->receipted) {
    Answer(kept_->outcome);
    return {};
  }
  kept_.reset();
  if (work.kind == Task::FINISH && !wants_final_model_) work.version.reset();
  if (work.version) return Obtain(task.model());
  if (work.kind == Task::FIT || work.kind == Task::EVALUATE) return Fail("the task has no model");
  Proceed();
  return {};
}

Status ClientProtocol::Obtain(const v1::GlobalModel& model) {
  const TensorOrder order = model.unordered() ? TensorOrder::kUnknown : TensorOrder::kKnown;
  auto schema = FEDAGG_TRY(native::FromProto(model.tensors(), order).In("the server's model"));
  if (running_ == open_->work) {
    Fetch(native::WireSize(*schema));
    return {};
  }
  if (!download_ || version_ != open_->work.version) {
    download_.reset();  // First, so that there are never two.
    download_ = Download{std::make_shared<Model>(FEDAGG_TRY(Model::Allocate(std::move(schema))))};
    version_ = *open_->work.version;
  }
  Fetch(download_->receiver.received());
  if (download_->receiver.done()) Proceed();
  return {};
}

Status ClientProtocol::OnChunk(const v1::Chunk& chunk) {
  if (!download_ || version_ != open_->work.version) return Fail("a chunk came unasked");
  FEDAGG_TRY(download_->receiver.Take(chunk));
  if (!download_->receiver.done()) return {};
  Fetch(download_->receiver.received());
  Proceed();
  return {};
}

void ClientProtocol::OnReceipt(const v1::Receipt& receipt) {
  const bool done = open_->answer && open_->answer->answer.outcome() == v1::Answer::DONE;
  const bool taken = done && receipt.refusal().empty();
  if (done && !taken) LogWarning("the server refused this client's answer: {}", receipt.refusal());
  if (kept_ && kept_->work == open_->work) {
    kept_->receipted = true;
    if (!taken) kept_.reset();
  }
  open_.reset();
}

// The open task has all that it needs.
void ClientProtocol::Proceed() {
  open_->ready = running_ != open_->work;
  if (open_->work.kind == Task::FINISH) Leave();
}

std::optional<Job> ClientProtocol::TakeJob() {
  if (!open_ || !std::exchange(open_->ready, false)) return std::nullopt;
  FEDAGG_CHECK(!open_->work.version || download_);
  running_ = open_->work;
  Job job{open_->work, open_->work.version ? download_->model : nullptr};
  if (job.work.kind == Task::FIT) download_.reset();
  return job;
}

void ClientProtocol::Complete(Outcome outcome) {
  Work work = *std::exchange(running_, std::nullopt);
  if (open_ && open_->work == work && !open_->answer) Answer(outcome);
  if (work.kind == Task::PROPERTIES) {
    properties_ = std::move(outcome);
  } else {
    kept_ = Kept{std::move(work), std::move(outcome)};
  }
}

void ClientProtocol::Leave() {
  if (std::exchange(left_, true)) return;
  outbox_.clear();
  outbox_.emplace_back().mutable_goodbye();
}

void ClientProtocol::Fetch(uint64_t offset) {
  v1::Fetch& fetch = *outbox_.emplace_back().mutable_fetch();
  fetch.set_task(open_->id);
  fetch.set_offset(offset);
}

void ClientProtocol::Answer(const Outcome& outcome) {
  open_->answer = outcome;
  if (left_) return;
  v1::Answer& answer = *outbox_.emplace_back().mutable_answer() = outcome.answer;
  answer.set_task(open_->id);
  if (outcome.model != nullptr) native::ToProto(outcome.model->schema(), *answer.mutable_tensors());
}

bool ClientProtocol::Next(v1::ClientMessage& message) {
  if (!outbox_.empty()) {
    message = std::move(outbox_.front());
    outbox_.pop_front();
    return true;
  }
  if (left_ || !open_ || !open_->upload) return false;
  if (open_->upload->done() || open_->upload->sent() >= open_->credit) return false;
  open_->upload->Next(*message.mutable_chunk());
  return true;
}

v1::ClientMessage ClientProtocol::Heartbeat() const {
  v1::ClientMessage message;
  message.mutable_heartbeat()->set_received(download_ ? download_->receiver.received() : 0);
  return message;
}

}  // namespace fedagg::sdk
