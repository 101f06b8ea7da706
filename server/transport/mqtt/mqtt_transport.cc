// The MQTT transport. Clients exchange control messages with the server through an MQTT broker, and
// models through an S3 store.

#include <algorithm>

#include "core/concurrency/deadline.h"
#include "core/log/log.h"
#include "server/transport/built_in.h"
#include "server/transport/mqtt/acl_check.h"
#include "server/transport/mqtt/duplicate_server_check.h"
#include "server/transport/mqtt/end_notices.h"
#include "server/transport/mqtt/mqtt_config.h"
#include "server/transport/mqtt/stream_table.h"

namespace fedagg::mqtt {
namespace {

constexpr Duration kStartTimeout = std::chrono::seconds(15);
constexpr size_t kMaxTransfers = 8;
constexpr size_t kBytesPerTransfer = size_t{2} << 20;  // One chunk, and libcurl's buffers.

size_t MaxTransfers(const std::optional<MemoryBudget>& budget) {
  if (!budget) return kMaxTransfers;
  return std::clamp<size_t>(budget->network() / kBytesPerTransfer, 1, kMaxTransfers);
}

uint64_t MicrosecondsSinceEpoch() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
}

// The running transport. It owns the parts, starts and stops them in order, and routes the broker's
// events to them. Destroying it ends the clients' streams, and deletes the run's objects.
class MqttServer {
 public:
  MqttServer(const MqttConfig& config, const TransportContext& context)
      : topics_(config.topics),
        checks_acl_(config.checks_acl),
        shutdown_timeout_(context.config.plan.shutdown_timeout),
        interrupted_(context.interrupted),
        abort_run_(context.abort_run),
        objects_(config.store, topics_.run_id(), loop_, MaxTransfers(context.config.memory_budget),
                 std::bind_front(&MqttServer::OnStoreFailure, this)),
        broker_(config.broker, {topics_.FromAnyone(), topics_.AmongServers()}, loop_,
                {.on_ready = std::bind_front(&MqttServer::OnReady, this),
                 .on_message = std::bind_front(&MqttServer::OnMessage, this),
                 .on_refused = std::bind_front(&MqttServer::OnRefused, this),
                 .on_lost = std::bind_front(&MqttServer::OnLost, this)}),
        context_{loop_,
                 broker_,
                 objects_,
                 topics_,
                 context.authenticator,
                 context.sink,
                 MicrosecondsSinceEpoch()},
        duplicate_check_(topics_, context_.started,
                         std::bind_front(&BrokerConnection::Publish, &broker_)),
        streams_(context_, context.config.stall_timeout.value_or(kDefaultStallTimeout)),
        notices_(context_, streams_) {}

  ~MqttServer() {
    broker_.StopReconnecting();
    context_.RunOnLoop([this] { streams_.Close(); });
    // This is a separate job, so that it runs after the hang-ups that the first job has posted.
    context_.RunOnLoop([this] { broker_.Close(); });
    if (is_serving_) objects_.Close(notices_.final_model());
    loop_.Finish();
  }

  // Fails if the broker or the store refuses the server or does not answer in time, if the broker
  // lets all its users into the run, or if another server has the run id. An earlier run's notice
  // and objects are removed only after all these checks have passed.
  Status Start() {
    FEDAGG_TRY(
        objects_.Probe(kStartTimeout, interrupted_).In("check --s3 and the AWS_* variables"));
    connect_deadline_ = Clock::now() + kStartTimeout;
    broker_.Start();
    const Account& account = broker_.account();
    FEDAGG_TRY(
        duplicate_check_.Wait(Deadline(2 * kStartTimeout, interrupted_).token())
            .value_or(Fail("the broker at {} has passed on nothing", account.address.ToString())));
    const bool has_roster = !context_.authenticator.allows_anonymous();
    if (checks_acl_) FEDAGG_TRY(CheckAcl(account, topics_, has_roster, interrupted_));
    notices_.WithdrawEarlier();
    FEDAGG_TRY(objects_.DeleteAll(interrupted_));
    objects_.StartRefreshingKeys();
    context_.RunOnLoop([this] { is_serving_ = true; });
    return {};
  }

  void OnRunEnded(const Result<GlobalModel>& ending) {
    notices_.Publish(ending, shutdown_timeout_, interrupted_);
  }

 private:
  // These run on the loop.

  void OnReady() {
    if (is_serving_) {
      LogInfo("reached the broker again");
    } else {
      duplicate_check_.AnnounceServer();
    }
  }

  void OnMessage(const Message& message) {
    if (message.topic == topics_.AmongServers())
      return duplicate_check_.OnMessage(message, is_serving_);
    if (is_serving_) streams_.OnMessage(message);
  }

  void OnRefused(const std::string& topic, const Error& error) {
    if (!is_serving_) return duplicate_check_.Abort(error);
    if (IsNewError(error)) LogWarning("{}", error.message);
    streams_.OnRefused(topic, error);
  }

  void OnLost(const Error& error, bool was_connected) {
    streams_.DisconnectAll("the server lost the broker");
    if (!is_serving_ && (error.code == ErrorCode::kTurnedAway || Clock::now() > connect_deadline_))
      return duplicate_check_.Abort(error);
    if (IsNewError(error) || was_connected) LogWarning("dialling again: {}", error.message);
  }

  void OnStoreFailure(const Error& error) {
    if (const auto abort_run = std::exchange(abort_run_, nullptr)) abort_run(error.message);
  }

  // Remembers the broker's latest error, so that a repeated error is logged only once.
  bool IsNewError(const Error& error) {
    return std::exchange(last_error_, error.message) != error.message;
  }

  const Topics topics_;
  const bool checks_acl_;
  const Duration shutdown_timeout_;
  const std::stop_token interrupted_;
  TimePoint connect_deadline_;  // Set before the first connection, and only read afterwards.

  // Only the loop changes these three.
  std::function<void(std::string)> abort_run_;  // Null once it has been called.
  bool is_serving_ = false;
  std::string last_error_;

  // Each part uses only the parts above it.
  ThreadPool loop_;
  ModelObjectStore objects_;
  BrokerConnection broker_;
  const MqttContext context_;
  DuplicateServerCheck duplicate_check_;
  StreamTable streams_;
  EndNotices notices_;
};

class MqttTransport final : public Transport {
 public:
  explicit MqttTransport(MqttConfig config) : config_(std::move(config)) {}

  Status Start(const TransportContext& context) override {
    FEDAGG_TRY(server_.emplace(config_, context).Start());
    LogInfo("taking clients of the run '{}' through the broker at {}", config_.topics.run_id(),
            config_.broker.address.ToString());
    return {};
  }

  void OnRunEnded(const Result<GlobalModel>& ending) override { server_->OnRunEnded(ending); }

 private:
  const MqttConfig config_;
  std::optional<MqttServer> server_;
};

}  // namespace
}  // namespace fedagg::mqtt

namespace fedagg {

Result<std::unique_ptr<Transport>> MakeMqttTransport(const ServerConfig& config) {
  if (config.broker == BrokerOptions()) return std::unique_ptr<Transport>();
  const SecurityOptions& security = config.security;
  auto resolved = FEDAGG_TRY(mqtt::MqttConfig::Resolve(config.broker, security.insecure));
  if (security.client_authority && !security.roster) {
    return Fail(
        "no certificate reaches the server through a broker: with --client-ca, --mqtt needs a "
        "--roster of tokens");
  }
  return std::make_unique<mqtt::MqttTransport>(std::move(resolved));
}

}  // namespace fedagg
