#include <set>

#include "cli/command.h"
#include "cli/server_process.h"
#include "cli/settings/server_flags.h"
#include "client/trainer/trainer.h"
#include "core/io/file.h"
#include "core/log/log.h"
#include "core/system/child_process.h"

namespace fedagg::cli {
namespace {

constexpr size_t kClients = 10;

class DemoCommand final : public Command {
 public:
  Help help() const override {
    return {"demo", "Train on Fashion-MNIST with a server and ten clients on this machine",
            "fedagg demo --attackers 2 --rule median"};
  }

  std::vector<Flag> Flags() override {
    const std::set<std::string_view> offered = {"out",
                                                "rounds",
                                                "rule",
                                                "pre",
                                                "rule-option",
                                                "optimizer",
                                                "optimizer-option",
                                                "backend",
                                                "devices",
                                                "fit-config",
                                                "http",
                                                "log-format",
                                                "wait-for-commands"};
    std::vector<Flag> flags = ServerFlags(config_);
    std::erase_if(flags, [&](const Flag& flag) { return !offered.contains(flag.name); });
    flags.emplace_back("attackers", "N",
                       "Clients that send their step reversed and five times as long; also F [0]",
                       Into(attackers_, WholeNumber(0, kClients)));
    flags.emplace_back("data", "DIR", fmt::format("Holds the IDX files [{}]", data_.string()),
                       Into(data_, NonEmpty));
    return flags;
  }

  Status Prepare() override {
    config_.listen.address = {"127.0.0.1", 0};
    config_.http.address = config_.http.address.value_or(config_.listen.address);
    config_.plan.min_clients = config_.plan.max_clients = kClients;
    config_.pipeline.buffers = {{"none"}};
    if (!config_.pipeline.options.contains("beta")) config_.pipeline.byzantine = attackers_;
    const Pipeline pipeline = FEDAGG_TRY(Pipeline::Make(config_.pipeline));
    FEDAGG_TRY(pipeline.CheckCount(kClients).In("the demo has ten clients"));
    // Check the data here, so that the user gets one error and not one from each client.
    FEDAGG_TRY(Dataset::Load(data_, "t10k", {}));
    process_ = FEDAGG_TRY(ServerProcess::Create(config_));
    return {};
  }

  Status Run() override {
    if (process_->server().IsAlreadyComplete()) return {};
    FEDAGG_TRY(process_->Start());
    Print(fmt::format("watch it at {}/\n", process_->server().url()));
    std::vector<std::unique_ptr<ChildProcess>> clients;
    clients.reserve(kClients);
    for (size_t i = 0; i < kClients; ++i) clients.push_back(FEDAGG_TRY(StartClient(i)));
    FEDAGG_TRY(process_->server().Run());
    LogInfo("'fedagg status {} --html --out demo.html' makes a file of the page",
            process_->server().folder().string());
    return {};
  }

 private:
  Result<std::unique_ptr<ChildProcess>> StartClient(size_t index) {
    const bool attacker = index >= kClients - attackers_;
    const std::string name = fmt::format("client-{}{}", index, attacker ? "-attacker" : "");
    const std::filesystem::path program = FEDAGG_TRY(ProgramPath());
    return ChildProcess::Start(
        {{program, "client", "--server=" + process_->server().address()->ToString(),
          "--name=" + name, "--data=" + data_.string(),
          fmt::format("--shard={}/{}", index, kClients), fmt::format("--attacker={}", attacker),
          "--backend=cpu", "--connect-timeout=20s", "--reconnect-timeout=20s",
          GetLogFormat() == LogFormat::kJson ? "--log-format=json" : "--log-format=text"}},
        [this, name](const Status& end) {
          if (end.ok()) return;
          process_->server().Interrupt(name + " " + end.error().message, RunState::kFailed);
        });
  }

  ServerConfig config_;
  size_t attackers_ = 0;
  std::filesystem::path data_ = TrainerOptions().data;
  std::unique_ptr<ServerProcess> process_;
};

}  // namespace

std::unique_ptr<Command> MakeDemoCommand() { return std::make_unique<DemoCommand>(); }

}  // namespace fedagg::cli
