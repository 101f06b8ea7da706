#include "cli/command.h"
#include "cli/server_process.h"
#include "cli/settings/config_file.h"
#include "cli/settings/server_flags.h"

namespace fedagg::cli {
namespace {

class ServeCommand final : public Command {
 public:
  Help help() const override {
    return {"serve", "Run a federation that clients join over gRPC or through a broker",
            "fedagg serve --rounds 20 --min-clients 10 --rule multi-krum --byzantine 2 --out run1",
            ApplyConfigFile};
  }

  std::vector<Flag> Flags() override { return ServerFlags(config_); }

  Status Prepare() override {
    process_ = FEDAGG_TRY(ServerProcess::Create(config_));
    return {};
  }

  Status Run() override {
    if (process_->server().IsAlreadyComplete()) return {};
    FEDAGG_TRY(process_->Start());
    return process_->server().Run();
  }

 private:
  ServerConfig config_;
  std::unique_ptr<ServerProcess> process_;
};

}  // namespace

std::unique_ptr<Command> MakeServeCommand() { return std::make_unique<ServeCommand>(); }

}  // namespace fedagg::cli
