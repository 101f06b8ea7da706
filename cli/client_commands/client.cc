#include <atomic>
#include <cstdlib>

#include "cli/command.h"
#include "cli/signal_watch.h"
#include "client/trainer/gpu_learner.h"
#include "client/trainer/trainer.h"
#include "core/io/text_file.h"
#include "core/log/log.h"
#include "core/net/mqtt/connection.h"
#include "core/system/environment.h"
#include "proto/client_name.h"

namespace fedagg::cli {
namespace {

Result<std::string> ParseName(std::string_view text) {
  if (!IsUtf8(text)) return Fail("the name is not UTF-8");
  FEDAGG_TRY(CheckClientName(text));
  return std::string(text);
}

class ClientCommand final : public Command {
 public:
  Help help() const override {
    return {"client", "Join a server, and train a small model on Fashion-MNIST",
            "fedagg client --server 127.0.0.1:8080 --name site-a --shard 0/2"};
  }

  std::vector<Flag> Flags() override {
    return {
        LogFormatFlag(),
        {"server", "HOST:PORT",
         fmt::format("The server; or a broker, after mqtt:// or mqtts:// [{}]", session_.server),
         Into(session_.server, NonEmpty)},
        {"name", "NAME", "This client's name [its credential's, or the server gives one]",
         Into(session_.name, ParseName)},
        {"data", "DIR", fmt::format("Holds the IDX files [{}]", options_.data.string()),
         Into(options_.data, NonEmpty)},
        {"shard", "I/N", "Use every Nth example, from the Ith [0/1]",
         Into(options_.shard, Shard::Parse)},
        {"seed", "N", "For the initial weights, and the order of the examples [0]",
         Into(options_.seed, WholeNumber(0, std::numeric_limits<uint64_t>::max()))},
        {"backend", "NAME", "Where to train: cpu, cuda, or auto for a GPU if there is one [auto]",
         Into(options_.backend, ParseBackendChoice)},
        {"connect-timeout", "T", "How long to wait for the server to be up [1m]",
         Into(session_.connect_timeout, PositiveDuration)},
        {"reconnect-timeout", "T", "How long to wait for it to come back [1h]",
         Into(session_.reconnect_timeout, PositiveDuration)},
        {"ca", "FILE", "Use TLS, and trust this CA", Into(session_.ca, NonEmpty)},
        {"tls", "", "Use TLS, and trust the system's CAs", Into(session_.tls, TrueOrFalse)},
        {"cert", "FILE", "This client's certificate", Into(session_.certificate, NonEmpty)},
        {"key", "FILE", "Its key", Into(session_.key, NonEmpty)},
        {"token-file", "FILE", "Holds this client's token [$FEDAGG_TOKEN]",
         Into(session_.token, ReadSecret)},
        {"insecure", "", "Send the token, or use a broker or store, beyond loopback without TLS",
         Into(session_.insecure, TrueOrFalse)},
        {"run-id", "NAME", "Through a broker: the server's --run-id",
         Into(session_.run_id, NonEmpty)},
        {"mqtt-password-file", "FILE", "Holds the password at the broker [$FEDAGG_MQTT_PASSWORD]",
         Into(session_.mqtt_password, ReadSecret)},
        {"s3", "URL", "Use only this bucket; with any AWS_* keys [the server's links]",
         Into(session_.s3, NonEmpty)},
        {"s3-ca", "FILE", "The CA to trust for the store [the system's]",
         Into(session_.s3_ca, NonEmpty)},
        {"share-errors", "", "Send the server the whole text of any error that fails a task",
         Into(session_.share_errors, TrueOrFalse)},
        {"secure-aggregation", "", "Refuse to train unless the server has secure aggregation",
         Into(session_.secure_aggregation, TrueOrFalse)},
        {"min-cohort", "N", "The same, and never help to unmask a sum of fewer clients",
         Into(session_.min_cohort, WholeNumber(2))},
        {"attacker", "", "Send each step reversed and five times as long",
         Into(options_.attacker, TrueOrFalse)},
    };
  }

  Status Prepare() override {
    if (session_.token.empty()) session_.token = Environment("FEDAGG_TOKEN");
    if (session_.mqtt_password.empty())
      session_.mqtt_password = Environment(mqtt::kPasswordVariable);
    FEDAGG_TRY(CheckOptions(session_));
    data_ = FEDAGG_TRY(TrainerData::Load(options_));
    return {};
  }

  Status Run() override {
    std::atomic<bool> leaving = false;
    const SignalWatch signals([&](std::string_view signal) {
      if (leaving.exchange(true)) std::_Exit(EXIT_FAILURE);
      LogInfo("leaving on {}; a second one will not wait for a task to end", signal);
    });
    session_.keep_going = [&] { return !leaving; };
    auto gpu = FEDAGG_TRY(ChooseGpuLearner(options_.backend));
    return RunClient(session_, *MakeTrainer(options_, std::move(data_), std::move(gpu)));
  }

 private:
  ClientOptions session_;
  TrainerOptions options_;
  TrainerData data_;
};

}  // namespace

std::unique_ptr<Command> MakeClientCommand() { return std::make_unique<ClientCommand>(); }

}  // namespace fedagg::cli
