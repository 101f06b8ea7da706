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
  Trial(const TrialManifests& blueprint, fs::path folder, const ExperimentLog& journal,
        const StopTokens& stop)
      : blueprint_(blueprint),
        folder_(std::move(folder)),
        journal_(journal),
        stop_(stop.trial),
        stop_collecting_(stop.collection) {}

  Status Run() {
    const Status conducted = ClientIncidentCounts();
    Note(stop_.stop_requested() && !conducted.ok() ? Status(Interrupted()) : conducted);
    stop_ = stop_collecting_;
    const bool failed = !outcome_.ok();
    Refresh();
    const bool keeps_aggregator = !pods_.empty() && !CollectRun();
    CollectLogs(/*with_descriptions=*/failed);
    const std::string all = blueprint_.Selector();
    for (const Cluster& cluster : clusters_)
      Note(cluster.Remove(all, keeps_aggregator ? blueprint_.PartySelector() : all));
    return outcome_;
  }

 private:
  Status ClientIncidentCounts() {
    FEDAGG_TRY(File::CreateFolder(folder_ / "logs"));
    for (const KubeContext& place : spec_.places) {
      clusters_.push_back(FEDAGG_TRY(Cluster::Open(spec_, place, stop_)));
    }
    Tell(fmt::format("seed {}; its objects have the label {}", blueprint_.seed,
                     blueprint_.Selector()));
    Cluster& home = clusters_.front();
    const ServerEndpoint entrance = FEDAGG_TRY(ServerEndpoint::Open(blueprint_, home, stop_));
    const Credentials credentials = FEDAGG_TRY(
        Credentials::Make({entrance.inside.host, entrance.outside.host}, staging_.parties));

    AddPod(kAggregator, home, spec_.staging, staging_.aggregator_files);
    FEDAGG_TRY(home.Create(blueprint_.Aggregator(credentials, home.user())));
    FEDAGG_TRY(Await(PodState::kRunning));  // Flower's clients dial only once.
    for (size_t index = 0; index < staging_.parties; ++index) {
      Cluster& cluster = clusters_[blueprint_.PlaceOf(index)];
      const Address& server = cluster.name() == home.name() ? entrance.inside : entrance.outside;
      const bool has_data = !staging_.party_data.empty();
      AddPod(PartyName(index), cluster, has_data ? staging_.party_data[index] : "",
             has_data ? Argv{"."} : Argv{});
      Tell(fmt::format("{} in {} will dial {}", PartyName(index), cluster.name(),
                       server.ToString()));
      FEDAGG_TRY(
          cluster.Create(blueprint_.Party(index, server.ToString(), credentials, cluster.user())));
      if (stop_.stop_requested()) return Interrupted();
    }
    FEDAGG_TRY(Await(PodState::kRunning));
    return GiveSteps();
  }

  Status GiveSteps() {
    const Pod& aggregator = pods_.front();
    const ProcessChain watch{{aggregator.cluster->Kubectl(
        {"logs", "--follow", aggregator.name, "--container", kMainContainer})}};
    Tell("to watch the rounds: " + watch.ForShell());
    Tell("if this program is killed, copy the run's files with: " +
         copier_.ManualCommand(aggregator));
    has_run_ = true;
    for (const std::string& step : spec_.steps) {
      FEDAGG_TRY(Give(step));
      if (step == "train") BackUp();
    }
    return Await(PodState::kDone);
  }

  void AddPod(const std::string& role, const Cluster& cluster, const fs::path& folder,
              const Argv& files) {
    pods_.push_back({role, blueprint_.NameOf(role), &cluster, folder, files});
  }

  // Until every pod has got that far. Each is given its files on the way.
  Status Await(PodState::Phase goal) {
    for (TimePoint deadline = Clock::now() + spec_.start_timeout;;) {
      FEDAGG_TRY(CheckPods());
      const TimePoint before = Clock::now();
      for (Pod& pod : pods_) {
        if (pod.state.phase == PodState::kStaging && !pod.files.empty())
          FEDAGG_TRY(Stage(pod, spec_.command_timeout, stop_));
      }
      deadline += Clock::now() - before;
      const auto late =
          std::ranges::find_if(pods_, [&](const Pod& pod) { return pod.state.phase < goal; });
      if (late == pods_.end()) return {};
      if (before > deadline)
        return Fail("after {}, {}", FormatDuration(spec_.start_timeout), late->Describe());
      FEDAGG_TRY(Sleep(kStartingPoll, stop_));
    }
  }

  // A step goes on in the server if our connection breaks, so it is then given again until it
  // answers.
  Status Give(const std::string& step) {
    stopping_ = step == "stop";
    for (const TimePoint deadline = Clock::now() + spec_.command_timeout;;) {
      const Result<std::string> answer = RunCtl(step, deadline);
      if (answer.ok()) {
        Tell(fmt::format("{}: {}", step, Trim(*answer)));
        return {};
      }
      const std::string& said = answer.error().message;
      const size_t own = said.find(fmt::format(" {}: ", step));  // As `fedagg ctl` puts its errors.
      const bool is_busy = said.find("the server is busy") != std::string::npos;
      const Status pods = CheckPods();
      if (stopping_ && pods_.front().state.phase == PodState::kDone) return {};
      if (own != std::string::npos && !is_busy) return Error{said.substr(own + 1)};
      FEDAGG_TRY(Status(pods).In("during " + step));
      if (!is_busy && !stop_.stop_requested())
        Tell(fmt::format("{}: {}", step, said), LogLevel::kWarning);
      FEDAGG_TRY(Sleep(kRunningPoll, stop_));
      if (Clock::now() >= deadline) {
        return Fail("{} was not done within {}", step, FormatDuration(spec_.command_timeout));
      }
    }
  }

  // Watches the pods meanwhile: a server would wait long for a party that has crashed.
  Result<std::string> RunCtl(const std::string& step, TimePoint deadline) {
    std::stop_source abandon;
    const std::stop_callback on_stop(stop_, [&] { abandon.request_stop(); });
    const Pod& aggregator = pods_.front();
    const ProcessChain ctl{.programs = {aggregator.cluster->Exec(
                               aggregator.name, kKeeper, {"fedagg", "ctl", step, kRunFolder})},
                           .timeout = deadline - Clock::now(),
                           .stop = abandon.get_token()};
    auto pending = std::async(std::launch::async, [&] { return ctl.Run(); });
    while (pending.wait_for(kRunningPoll) == std::future_status::timeout) {
      if (!CheckPods().ok()) {
        abandon.request_stop();
      } else if (copier_.IsBackupDue()) {
        BackUp();
      }
    }
    return pending.get();
  }

  // The trial goes on after a failure here, since a later copy may succeed.
  void BackUp() {
    const Status copied = copier_.BackUp(pods_.front(), stop_);
    if (!copied.ok() && !stop_.stop_requested())
      Tell("backing up the run's files: " + copied.error().message, LogLevel::kWarning);
  }

  Status CheckPods() {
    Refresh();
    for (const Pod& pod : pods_) {
      if (pod.state.phase >= (stopping_ ? PodState::kFailed : PodState::kDone))
        return Error{pod.Describe()};
    }
    return {};
  }

  // A run need not fail because an API server is away for a while.
  void Refresh() {
    for (const Cluster& cluster : clusters_) {
      if (std::ranges::count(pods_, &cluster, &Pod::cluster) == 0) continue;
      const auto states =
          cluster.Get({"pods", "--selector=" + blueprint_.Selector()}, stop_, ReadPodStates);
      if (stop_.stop_requested()) return;
      if (!states.ok()) {
        Tell(states.error().message, LogLevel::kWarning);
        continue;
      }
      for (Pod& pod : pods_) {
        if (pod.cluster != &cluster) continue;
        const auto found = states->find(pod.name);
        const PodState before = std::exchange(
            pod.state,
            found != states->end() ? found->second : PodState{PodState::kFailed, "is gone"});
        // Nodes may yet be added, so this is no failure until the deadline.
        if (pod.state.phase == PodState::kUnschedulable && pod.state != before) {
          Tell(pod.Describe(), LogLevel::kWarning);
        }
      }
    }
  }

  // Returns false if the aggregator's pod has files that were not copied, and so must be kept.
  bool CollectRun() {
    const Pod& aggregator = pods_.front();
    StopServer();
    const TimePoint deadline = Clock::now() + spec_.start_timeout;
    for (std::string last_cause; aggregator.state.is_readable(); Refresh()) {
      const Status copied = copier_.Copy(aggregator, stop_).In("collecting the run's files");
      if (copied.ok()) return true;
      const std::string& cause = copied.error().message;
      if (stop_.stop_requested() || Clock::now() >= deadline) {
        ReportKeptAggregator(copied.error());
        return false;
      }
      if (std::exchange(last_cause, cause) != cause) {
        Tell(fmt::format("{}; trying again for up to {}", cause,
                         FormatDuration(spec_.start_timeout)),
             LogLevel::kWarning);
      }
      (void)Sleep(kCopyRetryPause, stop_);
    }
    if (has_run_) {
      Note(Status(Fail("the run's files cannot be collected, as {}; {}", aggregator.Describe(),
                       copier_.has_copy() ? "the last backup is in " + folder_.string()
                                          : "there is no backup")));
    }
    return true;
  }

  void ReportKeptAggregator(const Error& cause) {
    const Pod& aggregator = pods_.front();
    const ProcessChain remove{{aggregator.cluster->Kubectl({"delete", "pod", aggregator.name})}};
    Note(Status(Fail("{}; the pod {} in {} is kept, since it has the model", cause.message,
                     aggregator.name, aggregator.cluster->name())));
    Tell("to copy its files: " + copier_.ManualCommand(aggregator), LogLevel::kError);
    Tell("then to delete it: " + remove.ForShell(), LogLevel::kError);
  }

  void CollectLogs(bool with_descriptions) {
    for (const Pod& pod : pods_) {
      if (stop_.stop_requested()) return;
      const Status saved = SaveLogs(pod, folder_ / "logs", with_descriptions);
      if (!saved.ok()) Tell(saved.error().message, LogLevel::kWarning);
    }
  }

  // The server then records how it ended, and its files stop changing. Without the keeper the pod
  // would end with the server, and lose those files.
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
      Refresh();
  }

  void Tell(std::string_view message, LogLevel level = LogLevel::kInfo) const {
    journal_.Write(level, fmt::format("{}: {}", folder_.filename().string(), message));
  }

  template <typename T>
  void Note(const Result<T>& result) {
    if (result.ok()) return;
    Tell(result.error().message, LogLevel::kError);
    if (outcome_.ok()) outcome_ = result.error();
  }

  const TrialManifests& blueprint_;
  const Spec& spec_ = blueprint_.spec;
  const Staging& staging_ = blueprint_.staging;
  const fs::path folder_;
  const ExperimentLog& journal_;
  std::stop_token stop_;  // That of the present stage: the trial, and then the collection.
  const std::stop_token stop_collecting_;

  std::deque<Cluster> clusters_;
  std::vector<Pod> pods_;  // The aggregator's is the first.
  RunCopier copier_{folder_, spec_.start_timeout};
  bool has_run_ = false;  // Whether the server has been given any step.
  bool stopping_ = false;
  Status outcome_;
};

}  // namespace

Status RunTrial(const TrialManifests& blueprint, const fs::path& folder,
                const ExperimentLog& journal, const StopTokens& stop) {
  return Trial(blueprint, folder, journal, stop).Run();
}

}  // namespace fedagg::experiment
