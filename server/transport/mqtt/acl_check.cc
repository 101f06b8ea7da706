#include "server/transport/mqtt/acl_check.h"

#include "core/concurrency/blocking_queue.h"
#include "core/concurrency/deadline.h"
#include "core/crypto/secret_random.h"
#include "core/net/url.h"
#include "core/text/text.h"

namespace fedagg::mqtt {
namespace {

// Some brokers silently drop a message that they do not allow, so the wait for it needs a limit.
constexpr Duration kEchoTimeout = std::chrono::seconds(3);

// A broker may also refuse a message by closing the connection.
Result<bool> MayPublishAs(const std::string& client, const Account& server, const Topics& topics,
                          const std::stop_token& stop) {
  const std::string topic = topics.From(client);
  BlockingQueue<Status> connected;
  BlockingQueue<bool> delivered;
  const auto connection =
      Connection::Open(server, {.subscriptions = {topics.FromAnyone()},
                                .on_ready = [&](const BrokerLimits&) { connected.Post({}); },
                                .on_message =
                                    [&](const Message& message) {
                                      if (message.topic == topic && !message.retained)
                                        delivered.Post(true);
                                    },
                                .on_refused = [&](auto&&...) { delivered.Post(false); },
                                .on_lost =
                                    [&](const Error& error) {
                                      connected.Post(error);
                                      delivered.Post(false);
                                    }});
  FEDAGG_TRY(connected.Take(stop).value_or(Interrupted()));
  connection->Publish({topic, "{}"});
  return delivered.Take(Deadline(kEchoTimeout, stop).token()).value_or(false);
}

}  // namespace

Status CheckAcl(const Account& server, const Topics& topics, bool has_roster,
                const std::stop_token& stop) {
  const std::string made_up_name = "acl-check-" + Hex(crypto::RandomBytes(8));
  if (FEDAGG_TRY(MayPublishAs(made_up_name, server, topics, stop))) {
    return Fail(
        "the broker at {} lets the user '{}' write as any client, so it seems to have no ACL to "
        "keep its users from the run's models: give it one like mosquitto.acl, in which the server "
        "only reads up/+; or, if it is safe as it is, use --mqtt-trust-acl",
        server.address.ToString(), server.user);
  }
  // A rule for all users, such as a `pattern` in mosquitto, also applies to the server's user.
  if (!has_roster && FEDAGG_TRY(MayPublishAs(PercentDecoded(server.user), server, topics, stop))) {
    return Fail(
        "the broker at {} seems to let any of its users join the run '{}' and get its models: name "
        "the run's clients in the ACL as mosquitto.acl does, or use a --roster; or, if it is "
        "safe as it is, use --mqtt-trust-acl",
        server.address.ToString(), topics.run_id());
  }
  return {};
}

}  // namespace fedagg::mqtt
