#include "server/transport/supernode/node.h"

#include "core/crypto/secret_random.h"
#include "core/tensor/npy.h"
#include "core/text/text.h"
#include "server/transport/supernode/replies.h"
#include "server/transport/supernode/requests.h"

namespace fedagg::supernode {
namespace {

// A node gives up a request after 30 seconds, and sleeps for 3 seconds after an empty answer.
constexpr Duration kPollHold = std::chrono::seconds(20);
constexpr Duration kHangUpCheckInterval = std::chrono::milliseconds(500);
// A node sends a heartbeat about every 20 seconds, also while it trains.
constexpr Duration kMaxSilence = std::chrono::seconds(60);
// A node that is alive repeats a poll that was cut within a few seconds.
constexpr Duration kMaxSilenceAfterHangUp = std::chrono::seconds(10);
constexpr int kMaxDeliveries = 3;

}  // namespace

void Node::Join(PeerInfo peer) {
  const std::lock_guard lock(mutex_);
  silence_deadline_ = Clock::now() + kMaxSilence;
  if (state_ != State::kJoined) return;  // Its key has just been revoked.
  connection_ = context_.sink.OnJoined(shared_from_this(), std::move(peer));
}

Node::State Node::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

std::string Node::close_reason() const {
  const std::lock_guard lock(mutex_);
  return close_reason_;
}

void Node::OnHeard() {
  const std::lock_guard lock(mutex_);
  silence_deadline_ = Clock::now() + kMaxSilence;
}

bool Node::ExpireIfSilent() {
  const std::lock_guard lock(mutex_);
  if (Clock::now() < silence_deadline_) return false;
  End(State::kGone, "the node has fallen silent", false);
  return true;
}

void Node::Leave(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  End(State::kGone, reason, false);
}

// A node has one message at a time. So a poll during a task means that the node has lost the task.
fleet::PulledMessages Node::Poll(const std::function<bool()>& has_hung_up) {
  std::unique_lock lock(mutex_);
  const uint64_t poll = ++polls_;
  changed_.notify_all();  // An older poll may still wait, although the node has given it up.
  if (open_ && open_->deliveries > 0) {
    if (!open_->message) {
      EndTask(Fail("the node gave up sending its reply"));
    } else if (open_->deliveries == kMaxDeliveries) {
      EndTask(Fail("the node could not download its task"));
    }
  }
  const TimePoint deadline = Clock::now() + kPollHold;
  while (state_ == State::kJoined && poll == polls_ && Clock::now() < deadline) {
    if (has_hung_up()) {
      silence_deadline_ = Clock::now() + kMaxSilenceAfterHangUp;
      break;
    }
    if (!open_) {
      changed_.wait_for(lock, kHangUpCheckInterval);
    } else if (open_->is_hashed) {
      return Deliver();
    } else {
      const Task task = open_->task;
      lock.unlock();
      HashModel(task);
      lock.lock();
      if (open_ && open_->task.id == task.id) open_->is_hashed = true;
    }
  }
  return {};
}

// Each delivery is a new message, because the node may remember parts of the last one.
fleet::PulledMessages Node::Deliver() {
  auto message = ToMessage(open_->task, context_.app, NodeIdOf(fingerprint_));
  if (!message.ok()) {
    EndTask(message.error());
    return {};
  }
  ++open_->deliveries;
  open_->message_id = message->id();
  return open_->message.emplace(*std::move(message)).Announcement();
}

fleet::SharedObject Node::FindObject(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  return open_ && open_->message ? open_->message->Find(id) : nullptr;
}

// A slow node must not keep an old model in memory while it trains.
void Node::OnDownloaded() {
  const std::lock_guard lock(mutex_);
  if (!open_ || !open_->message) return;
  open_->message.reset();
  open_->task.model = {};
  open_->task.encoding.reset();
}

std::optional<fleet::WantedObjects> Node::OnReply(const fleet::PushedMessages& pushed) {
  if (pushed.messages().empty() || pushed.trees().empty()) return std::nullopt;
  const fleet::Envelope& envelope = pushed.messages(0);
  const std::lock_guard lock(mutex_);
  if (!open_ || open_->deliveries == 0 ||
      envelope.metadata().reply_to_message_id() != open_->message_id) {
    return std::nullopt;
  }
  Result<std::set<std::string>> ids = fleet::IdsIn(pushed.trees(0));
  if (envelope.has_error() || !ids.ok()) {
    EndTask(envelope.has_error() ? ToAnswer(envelope.error()) : ids.error());
    return fleet::WantedObjects();
  }
  open_->message.reset();
  open_->upload = std::make_shared<Upload>(context_.space, open_->max_reply_bytes);
  Upload& upload = *open_->upload;
  upload.session_id = crypto::RandomToken();
  upload.message_id = pushed.trees(0).object_id();
  upload.missing = *std::move(ids);
  fleet::WantedObjects wanted;
  wanted.set_session_id(upload.session_id);
  for (const std::string& id : upload.missing) wanted.add_object_ids(id);
  return wanted;
}

std::shared_ptr<StoredBody> Node::ReserveObject(size_t size) {
  const std::lock_guard lock(mutex_);
  if (!open_ || open_->upload == nullptr) return nullptr;
  auto body = open_->upload->space.Reserve(size);
  if (body.ok()) return *std::move(body);
  EndTask(body.error());
  return nullptr;
}

bool Node::OnObject(Result<fleet::ReceivedObject> object) {
  const std::lock_guard lock(mutex_);
  if (!open_ || open_->upload == nullptr) return false;
  if (!object.ok()) {
    EndTask(object.error());
    return false;
  }
  Upload& upload = *open_->upload;
  if (object->session_id != upload.session_id) return false;
  if (upload.missing.erase(object->id) == 0) return upload.objects.contains(object->id);
  const std::string id = object->id;
  upload.objects.emplace(id, *std::move(object));
  if (upload.missing.empty()) EndTaskWithUpload();
  return true;
}

void Node::EndTaskWithUpload() {
  OpenTask open = std::move(*open_);
  open_.reset();
  context_.reply_reader.Post([self = shared_from_this(), task = std::move(open.task),
                              upload = std::move(open.upload), now = Clock::now()]() mutable {
    if (self->state() != State::kJoined) return;
    Reply reply = ToReply(task, upload->message_id, upload->objects, now);
    reply.fetch = Clock::now() - std::exchange(upload, nullptr)->start;
    const std::lock_guard lock(self->mutex_);
    self->Report(std::move(reply), task.kind);
  });
}

void Node::EndTask(Answer answer) {
  const TaskId id = open_->task.id;
  const TaskKind kind = open_->task.kind;
  open_.reset();
  Report({id, std::move(answer)}, kind);
}

// A node that has no other name gets one from its key, so that it keeps it when it joins again.
void Node::Report(Reply reply, TaskKind kind) {
  if (state_ != State::kJoined) return;
  if (auto* response = std::get_if<TaskResponse>(&reply.answer);
      response != nullptr && kind == TaskKind::kProperties) {
    response->values.emplace("name", "node-" + fingerprint_.substr(0, 12));
  }
  context_.sink.OnReply(connection_, std::move(reply));
}

void Node::End(State state, const std::string& reason, bool will_reconnect) {
  if (state_ != State::kJoined) return;
  state_ = state;
  close_reason_ = reason;
  open_.reset();
  changed_.notify_all();
  if (connection_ != ConnectionId{}) context_.sink.OnLeft({connection_, reason, will_reconnect});
}

Status Node::CheckFits(const SealedModel& model) const {
  for (const TensorSpec& tensor : model->schema().tensors()) {
    FEDAGG_TRY(CheckNpyHolds(tensor.type).In("the model does not fit Flower's messages"));
  }
  return {};
}

Encoder Node::encoder() const { return Encode; }

void Node::SendTask(Task task) {
  const std::lock_guard lock(mutex_);
  if (state_ != State::kJoined) return;
  const uint64_t max_reply_bytes = MaxReplyBytes(task);
  open_ = {std::move(task), max_reply_bytes};
  changed_.notify_all();
}

// Flower has no message for the end of a run, and a node serves one run after another.
void Node::SendRunEnd(Result<GlobalModel> /*ending*/) {
  const std::lock_guard lock(mutex_);
  End(State::kDismissed, "the run is over", false);
}

void Node::Suspend() {
  const std::lock_guard lock(mutex_);
  End(State::kDismissed, "the server is stopping", true);
}

void Node::Close(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  End(State::kClosed, reason, false);
}

}  // namespace fedagg::supernode
