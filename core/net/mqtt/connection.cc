#include "core/net/mqtt/connection.h"

#include <mosquitto.h>
#include <mqtt_protocol.h>
#include <openssl/x509.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

#include "core/base/releaser.h"
#include "core/concurrency/blocking_queue.h"
#include "core/crypto/secret_random.h"
#include "core/io/sigpipe.h"
#include "core/net/dial.h"
#include "core/net/tls/diagnose.h"
#include "core/net/url.h"
#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg::mqtt {
namespace {

constexpr int kAtLeastOnce = 1;
constexpr int kKeepAliveSeconds = 15;
constexpr int kPollMilliseconds = 500;
constexpr Duration kReadyTimeout = std::chrono::seconds(10);
constexpr Duration kFlushTimeout = std::chrono::seconds(3);

// The bytes that a PUBLISH packet needs in addition to its topic and payload: the type, lengths,
// packet id and expiry.
constexpr size_t kPublishHeaderBytes = 16;

Result<tls::ClientSettings> ReadTls(const Account& account) {
  return tls::ClientSettings::Read(account.ca, account.certificate, account.key);
}

BrokerLimits ReadLimits(const mosquitto_property* connack) {
  uint32_t max_packet_bytes = kMaxPacketBytes;
  uint8_t retains = 1;
  mosquitto_property_read_int32(connack, MQTT_PROP_MAXIMUM_PACKET_SIZE, &max_packet_bytes, false);
  mosquitto_property_read_byte(connack, MQTT_PROP_RETAIN_AVAILABLE, &retains, false);
  return {std::min<size_t>(max_packet_bytes, kMaxPacketBytes), retains != 0};
}

// mosquitto_lib_init calls srand, which would undo a seed that the host program has set. So it gets
// a state of its own to seed.
int InitializeMosquitto() {
  alignas(int32_t) static std::array<char, 128> scratch_state;
  char* const host_state = initstate(1, scratch_state.data(), scratch_state.size());
  const int code = mosquitto_lib_init();
  setstate(host_state);
  return code;
}

// mosquitto_new makes the whole process ignore SIGPIPE. This puts back the host program's choice.
mosquitto* NewMosquittoClient(const std::string& id, void* user_data) {
  static std::mutex mutex;  // Without it, one thread could save what another has just changed.
  const std::lock_guard lock(mutex);
  struct sigaction host_action{};
  sigaction(SIGPIPE, nullptr, &host_action);
  mosquitto* const client = mosquitto_new(id.c_str(), /*clean_session=*/true, user_data);
  sigaction(SIGPIPE, &host_action, nullptr);
  return client;
}

// Only this object's thread calls libmosquitto. The thread has its own poll() loop, because
// libmosquitto's loop uses select(), which cannot watch the high descriptor numbers of a server.
class MosquittoConnection final : public Connection {
 public:
  MosquittoConnection(Account account, Setup setup)
      : account_(std::move(account)),
        setup_(std::move(setup)),
        thread_([this](const std::stop_token& stop) {
          BlockSigpipeOnThisThread();  // libmosquitto writes without MSG_NOSIGNAL.
          Run(stop);
          client_.reset();  // Closing a TLS connection writes too.
        }) {}

  void Publish(Message message) override {
    outbox_.Post(std::move(message));
    eventfd_write(wakeup_.number(), 1);
  }

 private:
  void Run(const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [this] { eventfd_write(wakeup_.number(), 1); });
    RecordFailure(Connect());
    const TimePoint ready_deadline = Clock::now() + kReadyTimeout;
    while (!failure_ && !stop.stop_requested()) {
      PollOnce();
      if (!ready_ && Clock::now() > ready_deadline) RecordFailure(Fail("it is silent"));
    }
    if (failure_ && !stop.stop_requested()) return setup_.on_lost(WithDiagnosis(*failure_));
    const TimePoint flush_deadline = Clock::now() + kFlushTimeout;
    for (SendQueued();
         ready_ && !failure_ && !unacknowledged_.empty() && Clock::now() < flush_deadline;)
      PollOnce();
    if (ready_) mosquitto_disconnect(client_.get());
  }

  Status Connect() {
    // Check first that the port answers. libmosquitto would wait for minutes if it does not.
    FEDAGG_TRY(Dial(account_.address));
    static const int initialized = InitializeMosquitto();
    FEDAGG_TRY(Check(initialized));
    // The client id is random. Anyone who could guess the id could connect with it, and the broker
    // would then close this connection.
    client_.reset(NewMosquittoClient("fedagg" + Hex(crypto::RandomBytes(8)), this));
    mosquitto* const client = client_.get();
    FEDAGG_CHECK(client != nullptr);
    mosquitto_int_option(client, MOSQ_OPT_PROTOCOL_VERSION, MQTT_PROTOCOL_V5);
    mosquitto_int_option(client, MOSQ_OPT_TCP_NODELAY, 1);
    mosquitto_int_option(client, MOSQ_OPT_RECEIVE_MAXIMUM, 1000);
    SetCallbacks();
    const auto or_null = [](const std::string& text) {
      return text.empty() ? nullptr : text.c_str();
    };
    FEDAGG_TRY(Check(
        mosquitto_username_pw_set(client, account_.user.c_str(), or_null(account_.password))));
    if (account_.tls) {
      // The option makes libmosquitto trust $SSL_CERT_FILE and $SSL_CERT_DIR too. mosquitto_tls_set
      // still requires the path of a CA.
      mosquitto_int_option(client, MOSQ_OPT_TLS_USE_OS_CERTS, account_.ca.empty() ? 1 : 0);
      const char* const system = X509_get_default_cert_dir();
      FEDAGG_TRY(Check(mosquitto_tls_set(
          client, or_null(account_.ca.native()), account_.ca.empty() ? system : nullptr,
          or_null(account_.certificate.native()), or_null(account_.key.native()), nullptr)));
    }
    if (const auto& will = setup_.will) {
      FEDAGG_TRY(Check(mosquitto_will_set(client, will->topic.c_str(),
                                          static_cast<int>(will->payload.size()),
                                          will->payload.data(), kAtLeastOnce, false)));
    }
    mosquitto_property* limit = nullptr;
    mosquitto_property_add_int32(&limit, MQTT_PROP_MAXIMUM_PACKET_SIZE, kMaxPacketBytes);
    const Status connected =
        Check(mosquitto_connect_bind_v5(client, account_.address.host.c_str(),
                                        account_.address.port, kKeepAliveSeconds, nullptr, limit));
    mosquitto_property_free_all(&limit);
    return connected;
  }

  void SetCallbacks() {
    mosquitto_connect_v5_callback_set(client_.get(), [](mosquitto*, void* self, int reason, int,
                                                        const mosquitto_property* properties) {
      static_cast<MosquittoConnection*>(self)->OnConnected(reason, properties);
    });
    mosquitto_subscribe_callback_set(
        client_.get(), [](mosquitto*, void* self, int, int, const int* granted) {
          static_cast<MosquittoConnection*>(self)->OnSubscribed(*granted);
        });
    mosquitto_publish_v5_callback_set(
        client_.get(), [](mosquitto*, void* self, int id, int reason, const mosquitto_property*) {
          static_cast<MosquittoConnection*>(self)->OnPublished(id, reason);
        });
    mosquitto_message_callback_set(
        client_.get(), [](mosquitto*, void* self, const mosquitto_message* message) {
          const std::string_view payload(static_cast<const char*>(message->payload),
                                         message->payloadlen);
          static_cast<MosquittoConnection*>(self)->setup_.on_message(
              {message->topic, std::string(payload), message->retain});
        });
  }

  void OnConnected(int reason, const mosquitto_property* properties) {
    has_connack_ = true;
    if (reason != MQTT_RC_SUCCESS) return RecordFailure(BrokerError("connect", reason));
    limits_ = ReadLimits(properties);
    if (limits_.max_packet_bytes < kMinPacketBytes) {
      return RecordFailure(
          Error{fmt::format("its maximum packet size is {} bytes, and fedagg needs {}",
                            limits_.max_packet_bytes, kMinPacketBytes),
                ErrorCode::kTurnedAway});
    }
    for (const std::string& topic : setup_.subscriptions) {
      RecordFailure(
          Check(mosquitto_subscribe(client_.get(), nullptr, topic.c_str(), kAtLeastOnce)));
    }
  }

  void OnSubscribed(int granted) {
    if (granted >= MQTT_RC_UNSPECIFIED) return RecordFailure(BrokerError("subscribe", granted));
    ready_ = ++subscribed_ >= setup_.subscriptions.size();
    if (ready_) setup_.on_ready(limits_);
  }

  void OnPublished(int id, int reason) {
    const auto entry = unacknowledged_.extract(id);
    if (entry.empty() || reason < MQTT_RC_UNSPECIFIED) return;
    const std::string& topic = entry.mapped();
    setup_.on_refused(topic, WithAddress(BrokerError("publish to " + topic, reason)));
  }

  void SendQueued() {
    while (ready_ && !failure_) {
      const std::optional<Message> message = outbox_.Take(TimePoint());
      if (!message) return;
      const Status sent = SendOne(*message);
      if (sent.ok() || sent.error().code != ErrorCode::kTurnedAway) {
        RecordFailure(sent);
      } else {
        setup_.on_refused(message->topic, WithAddress(sent.error()));
      }
    }
  }

  // Fails with kTurnedAway if the problem is in the message and the connection is still usable.
  Status SendOne(const Message& message) {
    if (message.payload.size() > limits_.MaxPayloadBytes(message.topic) ||
        mosquitto_pub_topic_check(message.topic.c_str()) != MOSQ_ERR_SUCCESS) {
      return Error{fmt::format("a message of {} does not fit its maximum packet size of {}",
                               FormatSize(message.topic.size() + message.payload.size()),
                               FormatSize(limits_.max_packet_bytes)),
                   ErrorCode::kTurnedAway};
    }
    mosquitto_property* expiry = nullptr;
    if (message.lifetime) {
      mosquitto_property_add_int32(&expiry, MQTT_PROP_MESSAGE_EXPIRY_INTERVAL,
                                   static_cast<uint32_t>(message.lifetime->count()));
    }
    int id = 0;
    const Status sent = Check(mosquitto_publish_v5(
        client_.get(), &id, message.topic.c_str(), static_cast<int>(message.payload.size()),
        message.payload.data(), kAtLeastOnce, message.retained, expiry));
    mosquitto_property_free_all(&expiry);
    if (sent.ok()) unacknowledged_[id] = message.topic;
    return sent;
  }

  void PollOnce() {
    mosquitto* const client = client_.get();
    SendQueued();
    const auto wanted = static_cast<short>(POLLIN | (mosquitto_want_write(client) ? POLLOUT : 0));
    std::array<pollfd, 2> watched = {
        {{mosquitto_socket(client), wanted}, {wakeup_.number(), POLLIN}}};
    if (!failure_) poll(watched.data(), watched.size(), kPollMilliseconds);
    eventfd_t ignored = 0;
    if (watched[1].revents != 0) eventfd_read(wakeup_.number(), &ignored);
    if (!failure_ && watched[0].revents != 0) RecordFailure(Check(mosquitto_loop_read(client, 1)));
    if (!failure_ && mosquitto_want_write(client))
      RecordFailure(Check(mosquitto_loop_write(client, 1)));
    if (!failure_) RecordFailure(Check(mosquitto_loop_misc(client)));
  }

  static Status Check(int code) {
    if (code == MOSQ_ERR_SUCCESS) return {};
    const std::string text = code == MOSQ_ERR_ERRNO ? ErrnoText() : mosquitto_strerror(code);
    return Error{text.substr(0, text.find_last_not_of('.') + 1)};
  }

  Error BrokerError(std::string_view what, int reason) const {
    const bool is_transient = reason == MQTT_RC_SERVER_UNAVAILABLE ||
                              reason == MQTT_RC_SERVER_BUSY || reason == MQTT_RC_QUOTA_EXCEEDED ||
                              reason == MQTT_RC_CONNECTION_RATE_EXCEEDED;
    return {fmt::format("it does not let the user '{}' {}: {}", account_.user, what,
                        mosquitto_reason_string(reason)),
            is_transient ? ErrorCode::kOther : ErrorCode::kTurnedAway};
  }

  void RecordFailure(const Status& status) {
    if (!status.ok() && !failure_) failure_ = status.error();
  }

  Error WithDiagnosis(Error error) const {
    if (const auto client_tls = ReadTls(account_);
        client_ != nullptr && !has_connack_ && client_tls.ok()) {
      const auto cause =
          tls::Diagnose(account_.address, account_.tls ? std::optional(*client_tls) : std::nullopt);
      if (!cause && account_.tls) error.message += "; if it has no TLS, its address starts mqtt://";
      if (cause) return {cause->message, ErrorCode::kTurnedAway};
    }
    return WithAddress(error);
  }

  Error WithAddress(const Error& error) const {
    return {fmt::format("the broker at {}: {}", account_.address.ToString(), error.message),
            error.code};
  }

  const Account account_;
  const Setup setup_;
  BlockingQueue<Message> outbox_;
  const Descriptor wakeup_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};

  // Only the connection's thread uses these members.
  std::unique_ptr<mosquitto, Releaser<mosquitto_destroy>> client_;
  bool has_connack_ = false;
  bool ready_ = false;
  size_t subscribed_ = 0;
  BrokerLimits limits_;
  std::map<int, std::string> unacknowledged_;  // The topic for each packet id.
  std::optional<Error> failure_;

  std::jthread thread_;
};

}  // namespace

size_t BrokerLimits::MaxPayloadBytes(std::string_view topic) const {
  return max_packet_bytes - std::min(max_packet_bytes, topic.size() + kPublishHeaderBytes);
}

Result<Account> Account::FromUrl(std::string_view url, const std::string& default_user) {
  const Url parts = FEDAGG_TRY(Url::Parse(url));
  if ((parts.scheme != "mqtt" && parts.scheme != "mqtts") || !parts.path.empty()) {
    return Fail("it is neither mqtt://HOST:PORT nor mqtts://HOST:PORT");
  }
  Account account{parts.address, parts.scheme == "mqtts",
                  parts.user.empty() ? default_user : PercentDecoded(parts.user)};
  if (account.address.port == 0) account.address.port = account.tls ? 8883 : 1883;
  return account;
}

Status Account::CheckFiles() const {
  FEDAGG_TRY(ReadTls(*this));
  if (tls || (ca.empty() && key.empty())) return {};
  return Fail("a certificate is of use only with an address that starts mqtts://");
}

std::unique_ptr<Connection> Connection::Open(Account account, Setup setup) {
  return std::make_unique<MosquittoConnection>(std::move(account), std::move(setup));
}

}  // namespace fedagg::mqtt
