#include "cli/command.h"
#include "cli/commands/server_flags.h"
#include "cli/config_file.h"
#include "cli/server.h"

namespace fedagg::cli {
namespace {

class ServeCommand final : public Command {
 public:
  Help help() const override {
    return {"serve", "Run a federation that clients join over gRPC or through a broker",
            "fedagg serve --rounds 20 --min-clients 10 --rule multi-krum --byzantine 2 --out run1",
            ApplyConfigFile};
  }

  std::vector<Flag> Flags() override { return ServerFlags(options_); }

  Status Prepare() override {
    server_ = FEDAGG_TRY(Server::Prepare(options_));
    return {};
  }

  Status Run() override {
    if (server_->HasNothingLeft()) return {};
    FEDAGG_TRY(server_->Listen());
    return server_->Run();
  }

 private:
  ServerOptions options_;
  std::unique_ptr<Server> server_;
};

}  // namespace

std::unique_ptr<Command> MakeServeCommand() { return std::make_unique<ServeCommand>(); }

}  // namespace fedagg::cli
