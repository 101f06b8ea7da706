#include "experiment/trial.h"

#include <deque>
#include <future>

#include "core/io/file.h"
#include "core/text/units.h"
#include "experiment/pod.h"
#include "experiment/run_copier.h"
#include "experiment/server_endpoint.h"

namespace fedagg::experiment {
namespace {

namespace fs = std::filesystem;

constexpr Duration kStartingPoll = std::chrono::milliseconds(500);
constexpr Duration kStopTimeout = std::chrono::seconds(15);
constexpr Duration kRunningPoll = std::chrono::seconds(3);
constexpr Duration kCopyRetryPause = std::chrono::seconds(2);

class Trial {
 public:
  Trial(const TrialManifests& manifests, fs::path folder, const ExperimentLog& log,
        const StopTokens& stop)
      : manifests_(manifests),
        folder_(std::move(folder)),
        log_(log),
        stop_(stop.trial),
        stop_collecting_(stop.collection) {}

  Status Run() {
    const Status ran = StartAndRun();
    RecordIfError(stop_.stop_requested() && !ran.ok() ? Status(Interrupted()) : ran);
    stop_ = stop_collecting_;
    const bool failed = !outcome_.ok();
    RefreshPods();
    const bool keeps_aggregator = !pods_.empty() && !CollectRun();
    CollectLogs(/*with_descriptions=*/failed);
    const std::string all = manifests_.Selector();
    for (const Cluster& cluster : clusters_)
      RecordIfError(cluster.Remove(all, keeps_aggregator ? manifests_.PartySelector() : all));
    return outcome_;
  }

 private:
  Status StartAndRun() {
    FEDAGG_TRY(File::CreateFolder(folder_ / "logs"));
    for (const KubeContext& kube_context : spec_.contexts) {
      clusters_.push_back(FEDAGG_TRY(Cluster::Open(spec_, kube_context, stop_)));
    }
    Report(fmt::format("seed {}; its objects have the label {}", manifests_.seed,
                       manifests_.Selector()));
    Cluster& server_cluster = clusters_.front();
    const ServerEndpoint endpoint =
        FEDAGG_TRY(ServerEndpoint::Open(manifests_, server_cluster, stop_));
    const Credentials credentials = FEDAGG_TRY(
        Credentials::Make({endpoint.inside.host, endpoint.outside.host}, staging_.parties));

    AddPod(kAggregator, server_cluster, spec_.staging, staging_.aggregator_files);
    FEDAGG_TRY(server_cluster.Create(manifests_.Aggregator(credentials, server_cluster.user())));
    // The server must be up before the parties start: Flower's clients try to connect only once.
    FEDAGG_TRY(WaitForPhase(PodState::kRunning));
    for (size_t index = 0; index < staging_.parties; ++index) {
      Cluster& cluster = clusters_[manifests_.ContextOf(index)];
      const Address& server =
          cluster.name() == server_cluster.name() ? endpoint.inside : endpoint.outside;
      const bool has_data = !staging_.party_data.empty();
      AddPod(PartyName(index), cluster, has_data ? staging_.party_data[index] : "",
             has_data ? Argv{"."} : Argv{});
      Report(fmt::format("{} in {} will dial {}", PartyName(index), cluster.name(),
                         server.ToString()));
      FEDAGG_TRY(
          cluster.Create(manifests_.Party(index, server.ToString(), credentials, cluster.user())));
      if (stop_.stop_requested()) return Interrupted();
    }
    FEDAGG_TRY(WaitForPhase(PodState::kRunning));
    return RunSteps();
  }

  Status RunSteps() {
    const Pod& aggregator = pods_.front();
    const ProcessChain watch{{aggregator.cluster->Kubectl(
        {"logs", "--follow", aggregator.name, "--container", kMainContainer})}};
    Report("to watch the rounds: " + watch.ForShell());
    Report("if this program is killed, copy the run's files with: " +
           copier_.ManualCommand(aggregator));
    has_run_ = true;
    for (const std::string& step : spec_.steps) {
      FEDAGG_TRY(RunStep(step));
      if (step == "train") BackUp();
    }
    return WaitForPhase(PodState::kDone);
  }

  void AddPod(const std::string& role, const Cluster& cluster, const fs::path& folder,
              const Argv& files) {
    pods_.push_back({role, manifests_.NameOf(role), &cluster, folder, files});
  }

  // Waits until every pod has reached `phase`. Copies each pod's files when the pod is ready for
  // them. Time spent copying does not count towards the timeout.
  Status WaitForPhase(PodState::Phase phase) {
    for (TimePoint deadline = Clock::now() + spec_.start_timeout;;) {
      FEDAGG_TRY(CheckPods());
      const TimePoint before = Clock::now();
      for (Pod& pod : pods_) {
        if (pod.state.phase == PodState::kStaging && !pod.files.empty())
          FEDAGG_TRY(CopyFilesToPod(pod, spec_.command_timeout, stop_));
      }
      deadline += Clock::now() - before;
      const auto lagging =
          std::ranges::find_if(pods_, [&](const Pod& pod) { return pod.state.phase < phase; });
      if (lagging == pods_.end()) return {};
      if (before > deadline)
        return Fail("after {}, {}", FormatDuration(spec_.start_timeout), lagging->Describe());
      FEDAGG_TRY(Sleep(kStartingPoll, stop_));
    }
  }

  // If our connection to the cluster breaks, the step continues in the server. So the step is sent
  // again until the server answers.
  Status RunStep(const std::string& step) {
    stopping_ = step == "stop";
    for (const TimePoint deadline = Clock::now() + spec_.command_timeout;;) {
      const Result<std::string> answer = RunCtl(step, deadline);
      if (answer.ok()) {
        Report(fmt::format("{}: {}", step, Trim(*answer)));
        return {};
      }
      const std::string& message = answer.error().message;
      // `fedagg ctl` puts the step's name before its own errors.
      const size_t ctl_error_start = message.find(fmt::format(" {}: ", step));
      const bool is_busy = message.find("the server is busy") != std::string::npos;
      const Status pods = CheckPods();
      if (stopping_ && pods_.front().state.phase == PodState::kDone) return {};
      if (ctl_error_start != std::string::npos && !is_busy)
        return Error{message.substr(ctl_error_start + 1)};
      FEDAGG_TRY(Status(pods).In("during " + step));
      if (!is_busy && !stop_.stop_requested())
        Report(fmt::format("{}: {}", step, message), LogLevel::kWarning);
      FEDAGG_TRY(Sleep(kRunningPoll, stop_));
      if (Clock::now() >= deadline) {
        return Fail("{} was not done within {}", step, FormatDuration(spec_.command_timeout));
      }
    }
  }

  // Runs `fedagg ctl` in the aggregator's pod. Checks the pods meanwhile, because the server would
  // wait a long time for a party that has crashed.
  Result<std::string> RunCtl(const std::string& step, TimePoint deadline) {
    std::stop_source cancel;
    const std::stop_callback on_stop(stop_, [&] { cancel.request_stop(); });
    const Pod& aggregator = pods_.front();
    const ProcessChain ctl{.programs = {aggregator.cluster->Exec(
                               aggregator.name, kKeeper, {"fedagg", "ctl", step, kRunFolder})},
                           .timeout = deadline - Clock::now(),
                           .stop = cancel.get_token()};
    auto pending = std::async(std::launch::async, [&] { return ctl.Run(); });
    while (pending.wait_for(kRunningPoll) == std::future_status::timeout) {
      if (!CheckPods().ok()) {
        cancel.request_stop();
      } else if (copier_.IsBackupDue()) {
        BackUp();
      }
    }
    return pending.get();
  }

  // A failed backup does not fail the trial, because a later copy may succeed.
  void BackUp() {
    const Status copied = copier_.BackUp(pods_.front(), stop_);
    if (!copied.ok() && !stop_.stop_requested())
      Report("backing up the run's files: " + copied.error().message, LogLevel::kWarning);
  }

  Status CheckPods() {
    RefreshPods();
    for (const Pod& pod : pods_) {
      if (pod.state.phase >= (stopping_ ? PodState::kFailed : PodState::kDone))
        return Error{pod.Describe()};
    }
    return {};
  }

  // Reads the pods' states. An error is only a warning, so that a run survives a short outage of a
  // cluster's API server.
  void RefreshPods() {
    for (const Cluster& cluster : clusters_) {
      if (std::ranges::count(pods_, &cluster, &Pod::cluster) == 0) continue;
      const auto states =
          cluster.Get({"pods", "--selector=" + manifests_.Selector()}, stop_, ReadPodStates);
      if (stop_.stop_requested()) return;
      if (!states.ok()) {
        Report(states.error().message, LogLevel::kWarning);
        continue;
      }
      for (Pod& pod : pods_) {
        if (pod.cluster != &cluster) continue;
        const auto found = states->find(pod.name);
        const PodState before = std::exchange(
            pod.state,
            found != states->end() ? found->second : PodState{PodState::kFailed, "is gone"});
        // Nodes may still be added, so this is not a failure until the deadline.
        if (pod.state.phase == PodState::kUnschedulable && pod.state != before) {
          Report(pod.Describe(), LogLevel::kWarning);
        }
      }
    }
  }

  // Returns false if the aggregator's pod has files that were not copied, and so must be kept.
  bool CollectRun() {
    const Pod& aggregator = pods_.front();
    StopServer();
    const TimePoint deadline = Clock::now() + spec_.start_timeout;
    for (std::string last_cause; aggregator.state.is_readable(); RefreshPods()) {
      const Status copied = copier_.Copy(aggregator, stop_).In("collecting the run's files");
      if (copied.ok()) return true;
      const std::string& cause = copied.error().message;
      if (stop_.stop_requested() || Clock::now() >= deadline) {
        ReportKeptAggregator(copied.error());
        return false;
      }
      if (std::exchange(last_cause, cause) != cause) {
        Report(fmt::format("{}; trying again for up to {}", cause,
                           FormatDuration(spec_.start_timeout)),
               LogLevel::kWarning);
      }
      (void)Sleep(kCopyRetryPause, stop_);
    }
    if (has_run_) {
      RecordIfError(
          Status(Fail("the run's files cannot be collected, as {}; {}", aggregator.Describe(),
                      copier_.has_copy() ? "the last backup is in " + folder_.string()
                                         : "there is no backup")));
    }
    return true;
  }

  void ReportKeptAggregator(const Error& cause) {
    const Pod& aggregator = pods_.front();
    const ProcessChain remove{{aggregator.cluster->Kubectl({"delete", "pod", aggregator.name})}};
    RecordIfError(Status(Fail("{}; the pod {} in {} is kept, since it has the model", cause.message,
                              aggregator.name, aggregator.cluster->name())));
    Report("to copy its files: " + copier_.ManualCommand(aggregator), LogLevel::kError);
    Report("then to delete it: " + remove.ForShell(), LogLevel::kError);
  }

  void CollectLogs(bool with_descriptions) {
    for (const Pod& pod : pods_) {
      if (stop_.stop_requested()) return;
      const Status saved = SaveLogs(pod, folder_ / "logs", with_descriptions);
      if (!saved.ok()) Report(saved.error().message, LogLevel::kWarning);
    }
  }

  // Stops the server, so that it records how the run ended and its files stop changing. This is
  // skipped if the keeper is not running: the pod would end with the server, and the files would be
  // lost.
  void StopServer() {
    const Pod& aggregator = pods_.front();
    if (aggregator.state.phase != PodState::kRunning || !aggregator.state.keeper_runs) return;
    (void)ProcessChain{.programs = {aggregator.cluster->Exec(aggregator.name, kMainContainer,
                                                             {"sh", "-c", "kill 1"})},
                       .stop = stop_}
        .Run();
    const TimePoint deadline = Clock::now() + kStopTimeout;
    while (aggregator.state.phase == PodState::kRunning && Clock::now() < deadline &&
           Sleep(kStartingPoll, stop_).ok())
      RefreshPods();
  }

  void Report(std::string_view message, LogLevel level = LogLevel::kInfo) const {
    log_.Write(level, fmt::format("{}: {}", folder_.filename().string(), message));
  }

  template <typename T>
  void RecordIfError(const Result<T>& result) {
    if (result.ok()) return;
    Report(result.error().message, LogLevel::kError);
    if (outcome_.ok()) outcome_ = result.error();
  }

  const TrialManifests& manifests_;
  const Spec& spec_ = manifests_.spec;
  const Staging& staging_ = manifests_.staging;
  const fs::path folder_;
  const ExperimentLog& log_;
  std::stop_token stop_;  // The token of the current stage: first the trial, then the collection.
  const std::stop_token stop_collecting_;

  std::deque<Cluster> clusters_;
  std::vector<Pod> pods_;  // The aggregator's pod is first.
  RunCopier copier_{folder_, spec_.start_timeout};
  bool has_run_ = false;  // Whether the server has been given any step.
  bool stopping_ = false;
  Status outcome_;
};

}  // namespace

Status RunTrial(const TrialManifests& manifests, const fs::path& folder, const ExperimentLog& log,
                const StopTokens& stop) {
  return Trial(manifests, folder, log, stop).Run();
}

}  // namespace fedagg::experiment
