// Takes clients through an MQTT broker, and moves their models through an S3 store.

#include <algorithm>
#include <atomic>

#include "core/concurrency/deadline.h"
#include "core/log/log.h"
#include "core/net/tls/crypto.h"
#include "core/text/text.h"
#include "proto/native/codec.h"
#include "server/transport/built_in.h"
#include "server/transport/mqtt/acl_check.h"
#include "server/transport/mqtt/mqtt_config.h"
#include "server/transport/mqtt/stream.h"
#include "server/transport/native/session_manager.h"

namespace fedagg::mqtt {
namespace {

using native::CloseReason;

constexpr Duration kRedialInterval = std::chrono::milliseconds(500);
constexpr Duration kStartTimeout = std::chrono::seconds(15);
constexpr Duration kRivalTimeout = std::chrono::milliseconds(300);
constexpr size_t kMaxBacklogBytes = 2 * kMaxPacketBytes;
constexpr auto kNoticeLifetime = std::chrono::days(7);  // The most that S3 allows a link.
constexpr size_t kMaxBytesOfOwnNotices = size_t{16} << 20;
constexpr size_t kMaxFailureBytes = 1024;
constexpr size_t kMaxLanes = 8;
constexpr size_t kLaneBytes = size_t{2} << 20;  // A chunk, and libcurl's buffers.

// The lanes bound what is on its way, so sessions need not.
constexpr size_t kEndlessWindow = size_t{1} << 62;

// Fails the run for this reason, so that it can be resumed.
using StopRun = std::function<void(std::string)>;

// The server's side of the broker. Destroying it ends the clients' streams, and removes the run's
// objects from the store. If the broker is lost, it reconnects for as long as the run lasts.
class Relay {
 public:
  Relay(MqttConfig services, Duration stall_timeout, size_t lanes, Authenticator& gate,
        TransportSink& sink, StopRun stop_run)
      : account_(std::move(services.broker)),
        topics_(std::move(services.topics)),
        checks_acl_(services.checks_acl),
        gate_(gate),
        sink_(sink),
        stop_run_(std::move(stop_run)),
        stall_timeout_(stall_timeout),
        depot_(std::move(services.store), topics_.run_id(), loop_, lanes,
               [this](const Error& error) { OnStoreFailure(error); }),
        sessions_(std::in_place, sink, stall_timeout, kEndlessWindow) {}

  ~Relay() {
    dialler_.reset();
    Await([this] { sessions_.reset(); });
    Await([this] { broker_.reset(); });  // After the hang-ups that the first has posted.
    if (opened_) depot_.Close(final_model_.get());
    loop_.Finish();
  }

  // Nothing of an earlier run's is touched until this server is sure to take its place.
  Status Open(const std::stop_token& stop) {
    FEDAGG_TRY(depot_.Probe(kStartTimeout, stop).In("check --s3 and the AWS_* variables"));
    give_up_ = Clock::now() + kStartTimeout;
    loop_.Post([this] { Dial(); });
    dialler_.emplace(kRedialInterval, [this] { loop_.Post([this] { Dial(); }); });
    FEDAGG_TRY(
        roll_call_.Take(Deadline(2 * kStartTimeout, stop).token())
            .value_or(Fail("the broker at {} has passed on nothing", account_.address.ToString())));
    if (const auto rival = roll_call_.Take(Clock::now() + kRivalTimeout)) FEDAGG_TRY(*rival);
    if (checks_acl_) FEDAGG_TRY(CheckAcl(account_, topics_, !gate_.allows_anonymous(), stop));
    Await([this] { Publish({topics_.ToAll(), "", /*retained=*/true}); });  // Withdraws a notice.
    FEDAGG_TRY(depot_.Sweep(stop));
    depot_.StartRefreshingKeys();
    Await([this] { opened_ = true; });
    return {};
  }

  // Leaves a notice of the run's end at the broker, for clients that are away. Only clients that
  // joined get a link to the model.
  void Announce(const Result<GlobalModel>& ending, Duration patience, const std::stop_token& stop) {
    v1::Down common;
    common.set_started(started_);
    v1::Task& task = *common.mutable_notice()->mutable_task();
    task.set_kind(v1::Task::FINISH);
    if (!ending.ok()) {
      task.set_failure(native::ToText(Truncate(ending.error().message, kMaxFailureBytes)));
    }
    v1::Down own = common;
    if (ending.ok() && ending->values != nullptr && OwesModel()) {
      AddModel(*ending, *own.mutable_notice(), Deadline(patience, stop).token());
    }
    const Deadline deadline(patience, stop);
    while (!connected_ && Sleep(kRedialInterval, deadline.token()).ok()) {
    }
    if (!connected_)
      return LogWarning("the broker is away, so clients that are too will not hear of the end");
    Await([&] {
      Publish({topics_.ToAll(), ToJson(common), /*retained=*/true});
      if (own.notice().has_download()) SendOwnNotices(own);
    });
  }

 private:
  using StreamId = std::pair<std::string, uint64_t>;  // With the client's name.

  void Await(const std::function<void()>& job) {
    BlockingQueue<bool> done;
    loop_.Post([&] {
      job();
      done.Post(true);
    });
    done.Take();
  }

  // A retained message cannot ask for a token, so a run with a roster leaves no link.
  bool OwesModel() {
    bool owes = false;
    Await([&] { owes = gate_.allows_anonymous() && limits_.retains && !unfinished_.empty(); });
    return owes;
  }

  void AddModel(const GlobalModel& model, v1::Notice& notice, const std::stop_token& stop) {
    const auto shelved = std::make_shared<BlockingQueue<ModelObjectStore::UploadResult>>();
    Await([&] {
      depot_.Shelve(model, [shelved](const ModelObjectStore::UploadResult& parcel) {
        shelved->Post(parcel);
      });
    });
    const ModelObjectStore::UploadResult parcel =
        shelved->Take(stop).value_or(Fail("it was not waited for any longer"));
    if (!parcel.ok())
      return LogWarning("the final model is not in the store: {}", parcel.error().message);
    final_model_ = *parcel;
    *notice.mutable_task()->mutable_model() =
        *std::any_cast<std::shared_ptr<const v1::GlobalModel>>(native::Encode(model));
    *notice.mutable_download() = depot_.DownloadOf(*final_model_, kNoticeLifetime);
  }

  // The rest are on the loop.

  void Dial() {
    if (broker_ != nullptr) return;
    // What we cannot keep up with is dropped. A stream that misses it is replaced.
    const auto on_message = [this](Message message) {
      if (backlog_bytes_ > kMaxBacklogBytes) return;
      backlog_bytes_ += message.payload.size();
      loop_.Post([this, message = std::move(message)] {
        backlog_bytes_ -= message.payload.size();
        message.topic == topics_.AmongServers() ? OnServer(message) : OnMessage(message);
      });
    };
    const auto on_refused = [this](const std::string& topic, const Error& error) {
      loop_.Post([this, topic, error] { OnRefused(topic, error); });
    };
    broker_ = Connection::Open(
        account_, {.subscriptions = {topics_.FromAnyone(), topics_.AmongServers()},
                   .on_ready =
                       [this](const BrokerLimits& limits) {
                         loop_.Post([this, limits] { OnReady(limits); });
                       },
                   .on_message = on_message,
                   .on_refused = on_refused,
                   .on_lost =
                       [this](Error error) {
                         loop_.Post([this, error = std::move(error)] { OnLost(error); });
                       }});
  }

  void OnReady(const BrokerLimits& limits) {
    if (std::exchange(limits_, limits).retains && !limits.retains) {
      LogWarning(
          "the broker keeps no retained messages, so a client that is away when the run ends will "
          "not hear of that, and will dial until it gives up");
    }
    connected_ = true;
    opened_ ? LogInfo("reached the broker again") : CallRoll();
  }

  // A message that the broker refuses costs only the client that it was for.
  void OnRefused(const std::string& topic, const Error& error) {
    if (!opened_) return roll_call_.Post(error);
    if (std::exchange(last_loss_, error.message) != error.message) LogWarning("{}", error.message);
    for (const auto& [id, stream] : std::map(streams_)) {
      if (topics_.To(id.first) != topic) continue;
      error.code == ErrorCode::kTurnedAway ? stream->Refuse(error) : stream->Cut(error.message);
    }
  }

  void OnStoreFailure(const Error& error) {
    if (const StopRun stop_run = std::exchange(stop_run_, nullptr)) stop_run(error.message);
  }

  // A server says when it started as it starts, and an older one of the same run answers likewise.
  void CallRoll() {
    v1::Down down;
    down.set_started(started_);
    Publish({topics_.AmongServers(), ToJson(down)});
  }

  void OnServer(const Message& message) {
    v1::Down down;
    if (message.retained || !FromJson(message.payload, down)) return;
    if (!opened_) {
      roll_call_.Post(
          down.started() == started_
              ? Status()
              : Fail("another server has the --run-id '{}' at this broker", topics_.run_id()));
    } else if (down.started() != started_ &&
               std::exchange(last_rival_, down.started()) != down.started()) {
      LogWarning("another server has tried the same --run-id");
      CallRoll();
    }
  }

  void OnLost(const Error& error) {
    broker_.reset();
    const bool was_connected = connected_.exchange(false);
    for (const auto& [id, stream] : std::map(streams_)) stream->Cut("the server lost the broker");
    if (!opened_ && (error.code == ErrorCode::kTurnedAway || Clock::now() > give_up_)) {
      return roll_call_.Post(error);
    }
    if (std::exchange(last_loss_, error.message) != error.message || was_connected) {
      LogWarning("dialling again: {}", error.message);
    }
  }

  // Retained ones are from before this server's time.
  void OnMessage(const Message& message) {
    const std::optional<std::string> name = topics_.SenderOf(message.topic);
    v1::Up up;
    if (!opened_ || !sessions_ || !name || message.retained || !FromJson(message.payload, up))
      return;
    const StreamId id(*name, up.stream());
    const auto entry = streams_.find(id);
    if (entry != streams_.end()) return std::shared_ptr(entry->second)->OnEnvelope(std::move(up));
    if (up.has_knock()) return OnKnock(id, up.knock());
    if (up.sequence() > 0)
      Send(id, HangupFor(CloseReason::kDialAgain, "the server no longer has this stream"));
  }

  void OnKnock(const StreamId& id, const v1::Knock& knock) {
    const std::string& name = id.first;
    const Result<Identity> identity = gate_.Check({.token = knock.token()}, name);
    if (!identity.ok()) return Send(id, HangupFor(CloseReason::kRefused, identity.error().message));
    // It changes with each stream that the client opens.
    const auto opened = streams_opened_.find(name);
    const std::string ticket =
        tls::Sha256(fmt::format("{} {} {} {}", secret_, id.second,
                                opened != streams_opened_.end() ? opened->second : 0, name));
    if (knock.ticket() != ticket) {
      v1::Down down;
      down.set_ticket(ticket);
      down.set_takes_parts(true);
      down.set_started(started_);
      return Send(id, std::move(down));
    }
    const auto stream = NewStream(id, knock.takes_parts());
    const auto session = sessions_->Open(knock.hello(), name, "the broker", stream);
    if (!session.ok()) return Send(id, HangupFor(CloseReason::kRefused, session.error().message));
    ++streams_opened_[name];
    stream->Attach(*session);
    streams_[id] = stream;
    unfinished_[name] = id.second;
    gate_.Watch(*identity, *session);
  }

  std::shared_ptr<Stream> NewStream(const StreamId& id, bool takes_parts) {
    const std::string topic = topics_.To(id.first);
    const auto publish = [this, topic](std::string payload) {
      Publish({topic, std::move(payload)});
    };
    const auto on_end = [this, id](CloseReason ending) {
      streams_.erase(id);
      const auto entry = unfinished_.find(id.first);
      if (ending != CloseReason::kDialAgain && entry != unfinished_.end() &&
          entry->second == id.second)
        unfinished_.erase(entry);
    };
    const PayloadLimit limit{limits_.MaxPayloadBytes(topic), takes_parts};
    return std::make_shared<Stream>(
        id.first, id.second,
        Stream::Context{loop_, depot_, sink_, stall_timeout_, limit, publish, on_end});
  }

  // A notice cannot go in parts, as a topic retains one message. The list of tensors is left out
  // where it does not fit, or where all its copies would weigh on the broker.
  void SendOwnNotices(v1::Down down) {
    const std::string whole = ToJson(down);
    down.mutable_notice()->mutable_task()->mutable_model()->clear_tensors();
    down.mutable_notice()->set_omits_tensors(true);
    const std::string brief = ToJson(down);
    const bool are_few = whole.size() * unfinished_.size() <= kMaxBytesOfOwnNotices;
    for (const auto& [name, stream] : unfinished_) {
      const std::string topic = topics_.To(name);
      const bool fits = are_few && whole.size() <= limits_.MaxPayloadBytes(topic);
      Publish({topic, fits ? whole : brief, /*retained=*/true, kNoticeLifetime});
    }
  }

  void Send(const StreamId& id, v1::Down down) {
    down.set_stream(id.second);
    Publish({topics_.To(id.first), ToJson(down)});
  }

  void Publish(Message message) {
    if (broker_ != nullptr) broker_->Publish(std::move(message));
  }

  const Account account_;
  const Topics topics_;
  const bool checks_acl_;
  Authenticator& gate_;
  TransportSink& sink_;
  StopRun stop_run_;  // The loop's. Null once it has been called.
  const Duration stall_timeout_;
  const std::string secret_ = tls::RandomToken();
  const uint64_t started_ =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  BlockingQueue<Status> roll_call_;  // Our own call come back; or why we cannot serve.
  std::atomic<size_t> backlog_bytes_ = 0;
  std::atomic<bool> connected_ = false;

  ThreadPool loop_;
  ModelObjectStore depot_;
  std::shared_ptr<const StoredObject> final_model_;

  // The loop's.
  std::optional<native::SessionManager> sessions_;  // Nothing once we are closing.
  std::map<StreamId, std::shared_ptr<Stream>> streams_;
  std::map<std::string, uint64_t> streams_opened_;
  // The latest stream of each client that has joined, unless it said goodbye or was turned away.
  std::map<std::string, uint64_t> unfinished_;
  std::unique_ptr<Connection> broker_;
  BrokerLimits limits_;
  bool opened_ = false;
  uint64_t last_rival_ = 0;
  TimePoint give_up_;
  std::string last_loss_;

  std::optional<Ticker> dialler_;
};

class MqttTransport final : public Transport {
 public:
  explicit MqttTransport(MqttConfig config) : config_(std::move(config)) {}

  // Fails if the broker or the store refuses us or is not there in time, if the broker lets all its
  // users into the run, or if another server has the run id.
  Status Start(const TransportContext& context) override {
    const std::optional<MemoryBudget>& budget = context.config.memory_budget;
    const size_t lanes =
        budget ? std::clamp<size_t>(budget->network() / kLaneBytes, 1, kMaxLanes) : kMaxLanes;
    shutdown_timeout_ = context.config.plan.shutdown_timeout;
    interrupted_ = context.interrupted;
    relay_.emplace(config_, context.config.stall_timeout.value_or(kDefaultStallTimeout), lanes,
                   context.authenticator, context.sink, context.abort_run);
    FEDAGG_TRY(relay_->Open(interrupted_));
    LogInfo("taking clients of the run '{}' through the broker at {}", config_.topics.run_id(),
            config_.broker.address.ToString());
    return {};
  }

  void OnRunEnded(const Result<GlobalModel>& ending) override {
    relay_->Announce(ending, shutdown_timeout_, interrupted_);
  }

 private:
  const MqttConfig config_;
  Duration shutdown_timeout_{};
  std::stop_token interrupted_;
  std::optional<Relay> relay_;
};

}  // namespace
}  // namespace fedagg::mqtt

namespace fedagg {

Result<std::unique_ptr<Transport>> MakeMqttTransport(const ServerConfig& config,
                                                     const Authenticator& /*authenticator*/) {
  if (config.broker == BrokerOptions()) return std::unique_ptr<Transport>();
  const SecurityOptions security = config.security.WithCertsFolder();
  auto resolved = FEDAGG_TRY(mqtt::MqttConfig::Resolve(config.broker, security.insecure));
  if (security.client_authority && !security.roster) {
    return Fail(
        "no certificate reaches the server through a broker: with --client-ca, --mqtt needs a "
        "--roster of tokens");
  }
  return std::make_unique<mqtt::MqttTransport>(std::move(resolved));
}

}  // namespace fedagg
