#include "server/runtime/client_channels.h"

#include <utility>

#include "core/log/log.h"
#include "core/tensor/safetensors.h"

namespace fedagg {
namespace {

Error NeedsNames() {
  return Fail(
      "it takes tensors by position, but the initial model records no order. Match them by name, "
      "with fedagg.start_client and a get_parameters that returns a dict, or named=True. Or else: "
      "{}",
      kOrderAdvice);
}

}  // namespace

bool ClientChannels::Add(const event::Joined& joined, std::shared_ptr<ClientChannel> channel) {
  Peer peer{std::move(channel), joined.peer, joined.masking.has_value()};
  if (suspended_) peer.channel->Suspend();
  if (CloseIfUnfit(peer)) return false;
  peers_[joined.connection] = std::move(peer);
  return true;
}

void ClientChannels::SetModel(PublishedModel model) {
  const SealedModel& old = model_.exact.values;
  const bool has_new_layout =
      old == nullptr || old->shared_schema() != model.exact.values->shared_schema();
  model_ = std::move(model);
  encodings_.clear();
  if (!has_new_layout) return;
  for (const auto& [id, peer] : peers_) CloseIfUnfit(peer);
}

Result<Task> ClientChannels::MakeTask(effect::Assign assign, UploadTarget target) {
  Peer& peer = peers_.at(assign.connection);
  Task task{.id = assign.task,
            .kind = assign.kind,
            .config = std::move(assign.config),
            .target = assign.kind == TaskKind::kSecure ? model_.masked_target : std::move(target),
            .secure = assign.kind == TaskKind::kFit ? model_.fit_terms : std::move(assign.secure)};
  if (CarriesModel(assign.kind)) {
    if (!model().values->schema().ordered() && !peer.channel->takes_names()) return NeedsNames();
    const GlobalModel& sent = ModelFor(peer, assign);
    task.model = sent;
    task.encoding = EncodingFor(*peer.channel, sent, assign.kind);
  }
  const bool keeps_base = keeps_bases_ && assign.kind == TaskKind::kFit;
  peer.task = {assign.task, assign.kind, Clock::now(), keeps_base ? model_.base : nullptr};
  return task;
}

// A sync delivers the model for the site to keep, so it always has the exact model.
const GlobalModel& ClientChannels::ModelFor(Peer& peer, const effect::Assign& assign) const {
  const auto copy = model_.copies.find(compression_.CodecFor(assign.hardware_class));
  if (copy == model_.copies.end() || assign.kind == TaskKind::kSync) return model_.exact;
  if (peer.channel->compresses()) return copy->second;
  if (!std::exchange(peer.logged_no_compression, true)) {
    LogInfo("{} cannot compress, so it moves whole models", assign.client);
  }
  return model_.exact;
}

std::optional<ClientChannels::SentTask> ClientChannels::OnReplied(const event::Replied& replied) {
  const auto peer = peers_.find(replied.connection);
  if (peer == peers_.end() || !peer->second.task || peer->second.task->id != replied.task)
    return std::nullopt;
  SentTask task = *std::move(peer->second.task);
  peer->second.task.reset();
  const Duration execute = Clock::now() - task.sent - replied.fetch;
  observers_.Notify(&RunObserver::OnAnswered, task.kind, execute, replied.fetch);
  return task;
}

void ClientChannels::SuspendAll() {
  suspended_ = true;
  for (const auto& [id, peer] : peers_) peer.channel->Suspend();
}

// Returns whether it closed the channel.
bool ClientChannels::CloseIfUnfit(const Peer& peer) const {
  Status fits = model().values != nullptr ? peer.channel->CheckFits(model().values) : Status();
  if (needs_masks_ && !peer.masks) {
    fits = Fail(
        "this run has secure aggregation, which needs a current fedagg SDK; fedagg.start_client "
        "runs a Flower client on it");
  }
  if (fits.ok()) return false;
  LogWarning("turned away {}: {}", peer.address, fits.error().message);
  peer.channel->Close(fits.error().message);
  return true;
}

Encoding ClientChannels::EncodingFor(const ClientChannel& channel, const GlobalModel& model,
                                     TaskKind kind) {
  const Encoder encode = channel.encoder();
  if (encode == nullptr) return {};
  Encoding& encoding = encodings_[&model][encode];
  if (!encoding.has_value()) {
    const TimePoint start = Clock::now();
    encoding = encode(model);
    observers_.Notify(&RunObserver::OnPrepared, kind, Clock::now() - start);
  }
  return encoding;
}

}  // namespace fedagg
