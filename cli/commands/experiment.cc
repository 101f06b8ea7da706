#include "experiment/experiment.h"

#include <atomic>
#include <thread>

#include "cli/command.h"
#include "cli/settings/config_file.h"
#include "cli/settings/server_flags.h"
#include "cli/signal_watch.h"
#include "core/log/log.h"
#include "experiment/cluster.h"
#include "experiment/preview.h"

namespace fedagg::cli {
namespace {

constexpr size_t kMaxAtOnce = 5;

// Reads the configuration of an experiment's server, as `fedagg serve --config` will in its pod.
Result<ServerConfig> ReadRunFile(const experiment::Spec& spec) {
  ServerConfig config;
  std::vector<Flag> flags = ServerFlags(config);
  for (Flag& flag : flags) {
    if (flag.name == "log-format") {
      flag.set = [](std::string_view) { return Status(); };  // It must not change our own log.
    } else if (flag.name == "certs" || flag.name == "client-ca" ||
               flag.name == "admin-token-file") {
      flag.set = [](std::string_view) -> Status {
        return Fail("each trial makes its own credentials");
      };
    }
  }
  FEDAGG_TRY(ApplyConfigFile(spec.staging / experiment::kRunFile, flags));
  return config;
}

class ExperimentCommand final : public Command {
 public:
  Help help() const override {
    return {.name = "experiment",
            .summary = "Run trials of a federation across Kubernetes or OpenShift clusters",
            .example = "fedagg experiment run experiments.yaml",
            .files = "The word run; then the experiments, in YAML",
            .files_name = "run FILE"};
  }

  std::vector<Flag> Flags() override {
    return {LogFormatFlag(),
            {"dry-run", "", "Print the manifests of each first trial, and contact no cluster",
             Into(dry_run_, TrueOrFalse)}};
  }

  void SetFiles(const std::vector<std::string>& words) override { words_ = words; }

  Status Prepare() override {
    if (words_.size() != 2 || words_.front() != "run") {
      return Fail("name one file, after the word run: {}", help().example);
    }
    const std::string bytes = FEDAGG_TRY(File::ReadAll(words_.back(), kMaxConfigBytes));
    const auto series = FEDAGG_TRY(experiment::ParseSeries(bytes, words_.back()));
    at_once_ = series.parallel ? kMaxAtOnce : 1;
    for (const experiment::Spec& spec : series.experiments) {
      const ServerConfig config = FEDAGG_TRY(ReadRunFile(spec).In(spec.name));
      auto staging = FEDAGG_TRY(experiment::Staging::Read(spec, config).In(spec.name));
      experiments_.push_back({spec, std::move(staging)});
    }
    if (dry_run_) return {};
    if (const auto& kubeconfig = series.experiments.front().kubeconfig; !kubeconfig.empty())
      FEDAGG_TRY(File::OpenToRead(kubeconfig).In("kube_config_location"));
    FEDAGG_TRY(experiment::FindKubectl(series.experiments.front()));
    return {};
  }

  Status Run() override {
    if (!dry_run_) return RunAll();
    for (const auto& [spec, staging] : experiments_)
      FEDAGG_TRY(PrintOrFail(Preview(spec, staging)));
    return {};
  }

 private:
  Status RunAll() const {
    std::stop_source stop;
    std::stop_source stop_collecting;
    // Only a second Ctrl-C stops the collection. A terminal that closes may send SIGHUP more than
    // once.
    const SignalWatch signals([&](std::string_view signal) {
      if (stop.request_stop()) {
        LogWarning(
            "{}: collecting the results, and removing what was made; another Ctrl-C leaves the "
            "results in the cluster",
            signal);
      } else if (signal == "SIGINT" && stop_collecting.request_stop()) {
        LogWarning("{}: no more is collected", signal);
      }
    });
    std::atomic<size_t> next = 0;
    std::atomic<size_t> succeeded = 0;
    const auto run_experiments = [&] {
      for (size_t i = next++; i < experiments_.size() && !stop.stop_requested(); i = next++) {
        if (experiments_[i].Run({stop.get_token(), stop_collecting.get_token()}, Print).ok())
          ++succeeded;
      }
    };
    std::vector<std::jthread> threads(at_once_);
    for (std::jthread& thread : threads) thread = std::jthread(run_experiments);
    threads.clear();  // Waits for the threads to end.
    if (succeeded == experiments_.size()) return {};
    return Fail("{} of {} did not complete", experiments_.size() - succeeded,
                Pluralize(experiments_.size(), "experiment"));
  }

  std::vector<std::string> words_;
  bool dry_run_ = false;
  std::vector<experiment::Experiment> experiments_;
  size_t at_once_ = 1;
};

}  // namespace

std::unique_ptr<Command> MakeExperimentCommand() { return std::make_unique<ExperimentCommand>(); }

}  // namespace fedagg::cli
