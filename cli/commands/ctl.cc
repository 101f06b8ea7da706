#include <thread>

#include <fmt/ranges.h>

#include "cli/command.h"
#include "cli/commands/location_flags.h"
#include "core/json/json.h"
#include "server/control/control_client.h"

namespace fedagg::cli {
namespace {

constexpr Duration kRetryInterval = std::chrono::milliseconds(50);

class CtlCommand final : public Command {
 public:
  Help help() const override {
    return {.name = "ctl",
            .summary = "Give a running server a command, and wait until it is done",
            .example = "fedagg ctl train run1 --rounds 5",
            .files = fmt::format("One of {}; then the run folder, or the URL of --http",
                                 fmt::join(kCommandNames, ", ")),
            .files_name = "STEP RUN"};
  }

  std::vector<Flag> Flags() override {
    std::vector<Flag> flags = {
        {"rounds", "N", "With train: the most rounds to add [all that remain]",
         Into(rounds_, WholeNumber(1))},
        {"json", "", "Print the server's answer as JSON", Into(json_, TrueOrFalse)},
        {"connect-timeout", "T", "How long to wait for the server to be up [10s]",
         Into(connect_timeout_, PositiveDuration)}};
    std::ranges::copy(LocationFlags(run_), std::back_inserter(flags));
    return flags;
  }

  void SetFiles(const std::vector<std::string>& words) override { words_ = words; }

  Status Prepare() override {
    if (words_.empty() || std::ranges::count(kCommandNames, words_.front()) == 0) {
      return Fail("the first word is one of {}", fmt::join(kCommandNames, ", "));
    }
    const std::string& step = words_.front();
    if (words_.size() != 2)
      return Fail("name one run, by its folder or URL: fedagg ctl {} run1", step);
    if (rounds_ && step != "train") return Fail("only train takes --rounds");
    path_ = "/api/control/" + step + (rounds_ ? fmt::format("?rounds={}", *rounds_) : "");
    FEDAGG_TRY(run_.Resolve(words_.back()));
    if (run_.folder || !run_.token.empty()) return {};
    return Fail(
        "a command needs the admin token: name the run folder instead, or give --token-file");
  }

  Status Run() override {
    const TimePoint deadline = Clock::now() + connect_timeout_;
    Result<std::string> reply = SendCommand();
    while (!reply.ok() && reply.error().code == ErrorCode::kUnreachable &&
           Clock::now() < deadline) {
      std::this_thread::sleep_for(kRetryInterval);
      reply = SendCommand();
    }
    const std::string body = FEDAGG_TRY(std::move(reply).In(words_.front()));
    const auto message_in = [](const json::Parsed& json) -> Result<std::string> {
      return EscapeControl(json.at("message").get<std::string>()) + '\n';
    };
    return PrintOrFail(json_ ? body : FEDAGG_TRY(json::Read(body, message_in)));
  }

 private:
  Result<std::string> SendCommand() const {
    return FEDAGG_TRY(ControlClient::Create(run_)).Post(path_);
  }

  std::vector<std::string> words_;
  RunLocation run_;
  std::optional<uint64_t> rounds_;
  bool json_ = false;
  Duration connect_timeout_ = std::chrono::seconds(10);
  std::string path_;
};

}  // namespace

std::unique_ptr<Command> MakeCtlCommand() { return std::make_unique<CtlCommand>(); }

}  // namespace fedagg::cli
