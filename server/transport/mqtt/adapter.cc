#include "server/transport/mqtt/adapter.h"

#include <algorithm>
#include <atomic>

#include "core/base/deadline.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/tls/crypto.h"
#include "proto/native/codec.h"
#include "server/transport/mqtt/acl_check.h"
#include "server/transport/mqtt/stream.h"
#include "server/transport/native/sessions.h"

namespace fedagg::mqtt {
namespace {

using native::Ending;

constexpr Duration kRedialInterval = std::chrono::milliseconds(500);
constexpr Duration kStartTimeout = std::chrono::seconds(15);
constexpr Duration kRivalTimeout = std::chrono::milliseconds(300);
constexpr size_t kMostBacklogBytes = 2 * kMaxPacketBytes;
constexpr auto kNoticeLifetime = std::chrono::days(7);  // The most that S3 allows a link.
constexpr size_t kMaxBytesOfOwnNotices = size_t{16} << 20;
constexpr size_t kMaxFailureBytes = 1024;
constexpr size_t kMostLanes = 8;
constexpr size_t kLaneBytes = size_t{2} << 20;  // A chunk, and libcurl's buffers.

// The lanes bound what is on its way, so sessions need not.
constexpr size_t kEndlessWindow = size_t{1} << 62;

class Relay final : public Adapter {
 public:
  Relay(Services services, Duration stall_timeout, size_t lanes, Gate& gate, TransportSink& sink,
        StopRun stop_run)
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

  ~Relay() override {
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
    if (checks_acl_) FEDAGG_TRY(CheckAcl(account_, topics_, !gate_.is_open(), stop));
    Await([this] { Publish({topics_.ToAll(), "", /*retained=*/true}); });  // Withdraws a notice.
    FEDAGG_TRY(depot_.Sweep(stop));
    depot_.StartRefreshingKeys();
    Await([this] { opened_ = true; });
    return {};
  }

  void Announce(const Result<GlobalModel>& ending, Duration patience,
                const std::stop_token& stop) override {
    v1::Down common;
    common.set_started(started_);
    v1::Task& task = *common.mutable_notice()->mutable_task();
    task.set_kind(v1::Task::FINISH);
    if (!ending.ok()) {
      task.set_failure(native::ToText(Shortened(ending.error().message, kMaxFailureBytes)));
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
    Mailbox<bool> done;
    loop_.Post([&] {
      job();
      done.Post(true);
    });
    done.Take();
  }

  // A retained message cannot ask for a token, so a run with a roster leaves no link.
  bool OwesModel() {
    bool owes = false;
    Await([&] { owes = gate_.is_open() && limits_.retains && !unfinished_.empty(); });
    return owes;
  }

  void AddModel(const GlobalModel& model, v1::Notice& notice, const std::stop_token& stop) {
    const auto shelved = std::make_shared<Mailbox<Depot::Shelved>>();
    Await([&] {
      depot_.Shelve(model, [shelved](const Depot::Shelved& parcel) { shelved->Post(parcel); });
    });
    const Depot::Shelved parcel =
        shelved->Take(stop).value_or(Fail("it was not waited for any longer"));
    if (!parcel.ok())
      return LogWarning("the final model is not in the store: {}", parcel.error().message);
    final_model_ = *parcel;
    *notice.mutable_task()->mutable_model() =
        *std::static_pointer_cast<const v1::GlobalModel>(native::Encode(model));
    *notice.mutable_download() = depot_.DownloadOf(*final_model_, kNoticeLifetime);
  }

  // The rest are on the loop.

  void Dial() {
    if (broker_ != nullptr) return;
    // What we cannot keep up with is dropped. A stream that misses it is replaced.
    const auto on_message = [this](Message message) {
      if (backlog_bytes_ > kMostBacklogBytes) return;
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
      Send(id, HangupFor(Ending::kDialAgain, "the server no longer has this stream"));
  }

  void OnKnock(const StreamId& id, const v1::Knock& knock) {
    const std::string& name = id.first;
    const Result<Identity> identity = gate_.Check({.token = knock.token()}, name);
    if (!identity.ok()) return Send(id, HangupFor(Ending::kRefused, identity.error().message));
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
    if (!session.ok()) return Send(id, HangupFor(Ending::kRefused, session.error().message));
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
    const auto on_end = [this, id](Ending ending) {
      streams_.erase(id);
      const auto entry = unfinished_.find(id.first);
      if (ending != Ending::kDialAgain && entry != unfinished_.end() && entry->second == id.second)
        unfinished_.erase(entry);
    };
    const PayloadLimit limit{limits_.MaxPayloadBytes(topic), takes_parts};
    return std::make_shared<Stream>(
        id.first, id.second,
        Stream::Surroundings{loop_, depot_, sink_, stall_timeout_, limit, publish, on_end});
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
  Gate& gate_;
  TransportSink& sink_;
  StopRun stop_run_;  // The loop's. Null once it has been called.
  const Duration stall_timeout_;
  const std::string secret_ = tls::RandomToken();
  const uint64_t started_ =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  Mailbox<Status> roll_call_;  // Our own call come back; or why we cannot serve.
  std::atomic<size_t> backlog_bytes_ = 0;
  std::atomic<bool> connected_ = false;

  Worker loop_;
  Depot depot_;
  std::shared_ptr<const Parcel> final_model_;

  // The loop's.
  std::optional<native::Sessions> sessions_;  // Nothing once we are closing.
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

}  // namespace

Result<std::unique_ptr<Adapter>> Adapter::Start(Services services, Duration stall_timeout,
                                                std::optional<MemoryBudget> budget, Gate& gate,
                                                TransportSink& sink, StopRun stop_run,
                                                const std::stop_token& stop) {
  const size_t lanes =
      budget ? std::clamp<size_t>(budget->network() / kLaneBytes, 1, kMostLanes) : kMostLanes;
  auto relay = std::make_unique<Relay>(std::move(services), stall_timeout, lanes, gate, sink,
                                       std::move(stop_run));
  FEDAGG_TRY(relay->Open(stop));
  return relay;
}

}  // namespace fedagg::mqtt
