#include "server/transport/mqtt/adapter.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/tls/pem.h"
#include "proto/native/codec.h"
#include "server/transport/mqtt/stream.h"
#include "server/transport/native/sessions.h"

namespace fedagg::mqtt {
namespace {

using native::Ending;

constexpr Duration kRedialInterval = std::chrono::milliseconds(500);
constexpr Duration kStartTimeout = std::chrono::seconds(15);
constexpr auto kNoticeLifetime = std::chrono::days(7);  // The most that S3 allows a link.
constexpr size_t kMostLanes = 8;
constexpr size_t kLaneBytes = size_t{2} << 20;  // A chunk, and libcurl's buffers.

// The lanes bound what is on its way, so sessions need not.
constexpr size_t kEndlessWindow = size_t{1} << 62;

class Relay final : public Adapter {
 public:
  Relay(Services services, Duration stall_timeout, size_t lanes, Gate& gate, TransportSink& sink)
      : account_(std::move(services.broker)),
        topics_(std::move(services.topics)),
        gate_(gate),
        sink_(sink),
        depot_(std::move(services.store), topics_.run_id(), loop_, lanes),
        sessions_(std::in_place, sink, stall_timeout, kEndlessWindow) {}

  ~Relay() override {
    dialler_.reset();
    Await([this] { sessions_.reset(); });
    Await([this] { broker_.reset(); });  // After the hang-ups that the first has posted.
    if (opened_) depot_.Close(final_model_.get());
    loop_.Finish();
  }

  Status Open() {
    FEDAGG_TRY(depot_.Open());
    opened_ = true;
    give_up_ = Clock::now() + kStartTimeout;
    loop_.Post([this] { Dial(); });
    dialler_.emplace(kRedialInterval, [this] { loop_.Post([this] { Dial(); }); });
    return *first_connection_.Take();
  }

  // Without the gate's leave, the link would give the model to whomever the broker lets in.
  void Announce(const Result<GlobalModel>& ending) override {
    v1::Down down;
    down.set_started(started_);
    v1::Notice& notice = *down.mutable_notice();
    notice.mutable_task()->set_kind(v1::Task::FINISH);
    if (!ending.ok()) {
      notice.mutable_task()->set_failure(native::ToText(ending.error().message));
    } else if (ending->values != nullptr && gate_.is_open()) {
      AddModel(*ending, notice);
    }
    Await([&] {
      if (!connected_)
        return LogWarning("the broker is away, so clients that are too will not hear of the end");
      Publish({topics_.ToAll(), ToJson(down), /*retained=*/true});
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

  void AddModel(const GlobalModel& model, v1::Notice& notice) {
    Mailbox<Depot::Shelved> shelved;
    loop_.Post(
        [&] { depot_.Shelve(model, [&](const Depot::Shelved& parcel) { shelved.Post(parcel); }); });
    const Depot::Shelved parcel = *shelved.Take();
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
    const auto on_message = [this](Message message) {
      loop_.Post([this, message = std::move(message)] { OnMessage(message); });
    };
    broker_ = Connection::Open(
        account_, {.subscriptions = {topics_.FromAnyone()},
                   .on_ready = [this] { loop_.Post([this] { OnReady(); }); },
                   .on_message = on_message,
                   .on_lost =
                       [this](Error error) {
                         loop_.Post([this, error = std::move(error)] { OnLost(error); });
                       }});
  }

  void OnReady() {
    connected_ = true;
    if (std::exchange(has_connected_, true)) return LogInfo("reached the broker again");
    Publish({topics_.ToAll(), "", /*retained=*/true});  // Withdraws an earlier notice.
    first_connection_.Post({});
  }

  void OnLost(const Error& error) {
    broker_.reset();
    const bool was_connected = std::exchange(connected_, false);
    for (const auto& [id, stream] : std::map(streams_)) stream->Cut("the server lost the broker");
    if (!has_connected_ && (error.code == ErrorCode::kTurnedAway || Clock::now() > give_up_)) {
      return first_connection_.Post(error);
    }
    if (std::exchange(last_loss_, error.message) != error.message || was_connected) {
      LogWarning("dialling again: {}", error.message);
    }
  }

  // Retained ones are from before this server's time.
  void OnMessage(const Message& message) {
    const std::optional<std::string> name = topics_.SenderOf(message.topic);
    v1::Up up;
    if (!sessions_ || !name || message.retained || !FromJson(message.payload, up)) return;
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
      down.set_started(started_);
      return Send(id, std::move(down));
    }
    const auto stream = std::make_shared<Stream>(
        name, Stream::Surroundings{loop_, depot_, sink_,
                                   [this, id](v1::Down down) { Send(id, std::move(down)); },
                                   [this, id] { streams_.erase(id); }});
    const auto session = sessions_->Open(knock.hello(), name, "the broker", stream);
    if (!session.ok()) return Send(id, HangupFor(Ending::kRefused, session.error().message));
    ++streams_opened_[name];
    stream->Attach(*session);
    streams_[id] = stream;
    gate_.Watch(*identity, *session);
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
  Gate& gate_;
  TransportSink& sink_;
  const std::string secret_ = tls::RandomToken();
  const uint64_t started_ =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  Mailbox<Status> first_connection_;
  bool opened_ = false;

  Worker loop_;
  Depot depot_;
  std::shared_ptr<const Parcel> final_model_;

  // The loop's.
  std::optional<native::Sessions> sessions_;  // Nothing once we are closing.
  std::map<StreamId, std::shared_ptr<Stream>> streams_;
  std::map<std::string, uint64_t> streams_opened_;
  std::unique_ptr<Connection> broker_;
  bool connected_ = false;
  bool has_connected_ = false;
  TimePoint give_up_;
  std::string last_loss_;

  std::optional<Ticker> dialler_;
};

}  // namespace

Result<std::unique_ptr<Adapter>> Adapter::Start(Services services, Duration stall_timeout,
                                                std::optional<MemoryBudget> budget, Gate& gate,
                                                TransportSink& sink) {
  const size_t lanes =
      budget ? std::clamp<size_t>(budget->network() / kLaneBytes, 1, kMostLanes) : kMostLanes;
  auto relay = std::make_unique<Relay>(std::move(services), stall_timeout, lanes, gate, sink);
  FEDAGG_TRY(relay->Open());
  return relay;
}

}  // namespace fedagg::mqtt
