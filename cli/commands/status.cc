#include "cli/command.h"
#include "cli/commands/location_flags.h"
#include "core/log/log.h"
#include "server/control/control_client.h"
#include "server/status/document.h"
#include "server/status/folder_files.h"
#include "server/status/page.h"
#include "server/status/table.h"
#include "server/store/run_folder.h"

namespace fedagg::cli {
namespace {

constexpr std::string_view kStatusPath = "/api/status";

class StatusCommand final : public Command {
 public:
  Help help() const override {
    return {.name = "status",
            .summary = "Show how a run stands, whether it is live or over",
            .example = "fedagg status run1 --html --out run1.html",
            .files = "The run folder, or the URL of its server's --http",
            .files_name = "RUN"};
  }

  std::vector<Flag> Flags() override {
    std::vector<Flag> flags = {
        {"json", "", "Give one JSON object, as /api/status does", Into(json_, TrueOrFalse)},
        {"html", "", "Give the status page, as one file", Into(html_, TrueOrFalse)},
        {"health", "", "Give nothing, and exit 0 only if a server runs and is not stuck",
         Into(health_, TrueOrFalse)},
        {"out", "FILE", "Write it there [standard output]", Into(out_, NonEmpty)}};
    std::ranges::copy(LocationFlags(run_), std::back_inserter(flags));
    return flags;
  }

  void SetFiles(const std::vector<std::string>& words) override { words_ = words; }

  Status Prepare() override {
    if (words_.size() != 1) {
      return Fail("name one run, by its folder or URL: fedagg status run1{}",
                  html_ ? " --html --out run1.html" : "");
    }
    if (json_ && html_) return Fail("give --json or --html, not both");
    if (health_ && (json_ || html_ || out_)) return Fail("--health has no output");
    FEDAGG_TRY(run_.Resolve(words_.front()));
    return run_.folder && !health_ ? ReadFolder(*run_.folder) : Status();
  }

  Status Run() override {
    if (health_) return FEDAGG_TRY(ControlClient::Create(run_)).CheckHealth();
    if (!run_.folder) FEDAGG_TRY(AskServer());
    const std::string text = FEDAGG_TRY(Render());
    return PrintTo(out_, text);
  }

 private:
  Status AskServer() {
    remote_ = FEDAGG_TRY(ControlClient::Create(run_));
    status_ = FEDAGG_TRY(remote_->Get(kStatusPath));
    return {};
  }

  Status ReadFolder(const std::filesystem::path& folder) {
    const Status asked = AskServer();
    if (asked.ok()) return {};
    FEDAGG_TRY(CheckIsRunFolder(folder));
    if (asked.error().code == ErrorCode::kOther) {
      LogWarning("showing only what is on disk: {}", asked.error().message);
    }
    status_ = FEDAGG_TRY(FolderStatus(folder, history_.emplace(folder / kRoundsFile)));
    return {};
  }

  Result<std::string> Render() const {
    if (json_) return status_;
    if (!html_) return StatusTable(status_);
    return SavedPage(status_, [this](size_t index) {
      return history_ ? history_->ReadRecord(index)
                      : remote_->Get(fmt::format("/api/attempts/{}", index));
    });
  }

  std::vector<std::string> words_;
  RunLocation run_;
  bool json_ = false;
  bool html_ = false;
  bool health_ = false;
  std::optional<std::filesystem::path> out_;

  std::string status_;
  std::optional<ControlClient> remote_;
  std::optional<RoundHistory> history_;  // Set if no server answered.
};

}  // namespace

std::unique_ptr<Command> MakeStatusCommand() { return std::make_unique<StatusCommand>(); }

}  // namespace fedagg::cli
