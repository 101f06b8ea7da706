#include "server/transport/mqtt/stream_table.h"

#include "core/crypto/hash.h"
#include "core/crypto/secret_random.h"
#include "proto/mqtt/envelope.h"

namespace fedagg::mqtt {
namespace {

// The object store's transfer threads limit the bytes in flight, so the sessions need no window.
constexpr size_t kUnlimitedWindow = size_t{1} << 62;

}  // namespace

using native::CloseReason;

StreamTable::StreamTable(const MqttContext& context, Duration stall_timeout)
    : context_(context),
      stall_timeout_(stall_timeout),
      ticket_secret_(crypto::RandomToken()),
      sessions_(std::in_place, context.sink, stall_timeout, kUnlimitedWindow) {}

// A retained message is ignored, because it was sent before this server subscribed.
void StreamTable::OnMessage(const Message& message) {
  const std::optional<std::string> name = context_.topics.SenderOf(message.topic);
  v1::Up up;
  if (!sessions_ || !name || message.retained || !FromJson(message.payload, up)) return;
  const StreamId id(*name, up.stream());
  const auto entry = streams_.find(id);
  // The pointer is copied, because a stream that ends is removed from the table.
  if (entry != streams_.end()) return std::shared_ptr(entry->second)->OnEnvelope(std::move(up));
  if (up.has_knock()) return OnKnock(id, up.knock());
  if (up.sequence() > 0)
    Send(id, HangupFor(CloseReason::kReconnect, "the server no longer has this stream"));
}

void StreamTable::OnRefused(const std::string& topic, const Error& error) {
  for (const auto& [id, stream] : std::map(streams_)) {
    if (context_.topics.To(id.first) != topic) continue;
    if (error.code == ErrorCode::kTurnedAway) {
      stream->Refuse(error);
    } else {
      stream->Disconnect(error.message);
    }
  }
}

void StreamTable::DisconnectAll(const std::string& reason) {
  for (const auto& [id, stream] : std::map(streams_)) stream->Disconnect(reason);
}

void StreamTable::OnKnock(const StreamId& id, const v1::Knock& knock) {
  const std::string& name = id.first;
  const Result<Identity> identity =
      context_.authenticator.Authenticate({.token = knock.token()}, name);
  if (!identity.ok()) return Send(id, HangupFor(CloseReason::kRefused, identity.error().message));
  if (const std::string ticket = TicketFor(id); knock.ticket() != ticket) {
    v1::Down down;
    down.set_ticket(ticket);
    down.set_takes_parts(true);
    down.set_started(context_.started);
    return Send(id, std::move(down));
  }
  const auto stream = NewStream(id, knock.takes_parts());
  const auto session =
      context_.authenticator.OpenAndWatch(*identity, [&](const std::string& proven_name) {
        return sessions_->Open(knock.hello(), {"the broker", proven_name, identity->credential()},
                               stream);
      });
  if (!session.ok()) return Send(id, HangupFor(CloseReason::kRefused, session.error().message));
  ++streams_opened_[name];
  stream->Attach(*session);
  streams_[id] = stream;
  unfinished_[name] = id.second;
}

// The ticket changes with each stream that the client opens, so a repeated knock opens nothing.
std::string StreamTable::TicketFor(const StreamId& id) const {
  const auto opened = streams_opened_.find(id.first);
  return crypto::Sha256(fmt::format("{} {} {} {}", ticket_secret_, id.second,
                                    opened != streams_opened_.end() ? opened->second : 0,
                                    id.first));
}

std::shared_ptr<MqttServerStream> StreamTable::NewStream(const StreamId& id, bool takes_parts) {
  const std::string topic = context_.topics.To(id.first);
  const auto publish = [this, topic](std::string payload) {
    context_.broker.Publish({topic, std::move(payload)});
  };
  const auto on_end = [this, id](CloseReason close_reason) { OnStreamEnded(id, close_reason); };
  const PayloadLimit limit{context_.broker.limits().MaxPayloadBytes(topic), takes_parts};
  return std::make_shared<MqttServerStream>(
      id.first, id.second,
      MqttServerStream::Context{context_.loop, context_.objects, context_.sink, stall_timeout_,
                                limit, publish, on_end});
}

void StreamTable::OnStreamEnded(const StreamId& id, CloseReason close_reason) {
  streams_.erase(id);
  if (close_reason == CloseReason::kReconnect) return;
  const auto entry = unfinished_.find(id.first);
  if (entry != unfinished_.end() && entry->second == id.second) unfinished_.erase(entry);
}

void StreamTable::Send(const StreamId& id, v1::Down down) const {
  down.set_stream(id.second);
  context_.broker.Publish({context_.topics.To(id.first), ToJson(down)});
}

}  // namespace fedagg::mqtt
