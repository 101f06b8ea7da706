#include "cli/command.h"
#include "client/flower_session.h"
#include "client/trainer/trainer.h"
#include "server/coordinator/fleet.h"

namespace fedagg::cli {
namespace {

Result<std::string> ParseName(std::string_view text) {
  if (!IsUtf8(text)) return Fail("the name is not UTF-8");
  FEDAGG_TRY(Fleet::ClaimedName({{"name", std::string(text)}}));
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
        {"server", "HOST:PORT", fmt::format("The server [{}]", server_.ToString()),
         Into(server_, Address::Parse)},
        {"name", "NAME", "This client's name [the server gives one]",
         Into(options_.name, ParseName)},
        {"data", "DIR", fmt::format("Holds the IDX files [{}]", options_.data.string()),
         Into(options_.data, NonEmpty)},
        {"shard", "I/N", "Use every Nth example, from the Ith [0/1]",
         Into(options_.shard, Shard::Parse)},
        {"connect-timeout", "T", "How long to wait for the server to be up [1m]",
         Into(connect_timeout_, PositiveDuration)},
        {"attacker", "", "Send each step reversed and five times as long",
         Into(options_.attacker, TrueOrFalse)},
    };
  }

  Status Prepare() override {
    trainer_ = FEDAGG_TRY(MakeTrainer(options_));
    return {};
  }

  Status Run() override { return RunFlowerSession(server_, connect_timeout_, *trainer_); }

 private:
  Address server_{"127.0.0.1", 8080};
  Duration connect_timeout_ = std::chrono::minutes(1);
  TrainerOptions options_;
  std::unique_ptr<Client> trainer_;
};

}  // namespace

std::unique_ptr<Command> MakeClientCommand() { return std::make_unique<ClientCommand>(); }

}  // namespace fedagg::cli
