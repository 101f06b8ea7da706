#include "cli/command.h"
#include "server/control/control_client.h"
#include "server/status/comparison_json.h"
#include "server/status/comparison_table.h"
#include "server/status/page.h"

namespace fedagg::cli {
namespace {

bool ServerAnswersIn(const std::filesystem::path& folder) {
  const Result<ControlClient> client = ControlClient::Create({.folder = folder});
  return client.ok() && client->CheckHealth().ok();
}

class CompareCommand final : public Command {
 public:
  Help help() const override {
    return {.name = "compare",
            .summary = "Show the settings, figures and curves of several runs side by side",
            .example = "fedagg compare run1 run2 --html --out runs.html",
            .files = "The run folders",
            .files_name = "RUN"};
  }

  std::vector<Flag> Flags() override {
    return {{"html", "", "Give a page with charts, as one file", Into(html_, TrueOrFalse)},
            {"out", "FILE", "Write it there [standard output]", Into(out_, NonEmpty)}};
  }

  void SetFiles(const std::vector<std::string>& words) override { folders_ = words; }

  Status Prepare() override {
    if (folders_.empty()) return Fail("name the runs by their folders: fedagg compare run1 run2");
    std::vector<RunResults> runs;
    for (const std::string& folder : folders_) {
      if (folder.empty()) return Fail("the name of a run folder is empty");
      // The server is asked first. If its run ends in between, the files then say how it ended.
      const bool is_live = ServerAnswersIn(folder);
      RunResults run = FEDAGG_TRY(ReadRunResults(folder));
      if (run.state == RunState::kRunning && !is_live) run.state.reset();
      runs.push_back(std::move(run));
    }
    comparison_ = Compare(std::move(runs));
    return {};
  }

  Status Run() override {
    return PrintTo(
        out_, html_ ? ComparisonPage(ComparisonJson(comparison_)) : ComparisonTable(comparison_));
  }

 private:
  std::vector<std::string> folders_;
  bool html_ = false;
  std::optional<std::filesystem::path> out_;

  Comparison comparison_;
};

}  // namespace

std::unique_ptr<Command> MakeCompareCommand() { return std::make_unique<CompareCommand>(); }

}  // namespace fedagg::cli
