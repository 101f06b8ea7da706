#include "cli/experiment/trial.h"

#include <deque>
#include <future>

#include <fmt/ranges.h>

#include "cli/experiment/entrance.h"
#include "cli/experiment/pod.h"
#include "core/base/file.h"
#include "core/base/units.h"

namespace fedagg::cli::experiment {
namespace {

namespace fs = std::filesystem;

constexpr Duration kStartingPoll = std::chrono::milliseconds(500);
constexpr Duration kStopTimeout = std::chrono::seconds(15);
constexpr Duration kRunningPoll = std::chrono::seconds(3);

class Trial {
 public:
  Trial(const Blueprint& blueprint, fs::path folder, const Journal& journal, std::stop_token stop)
      : blueprint_(blueprint),
        folder_(std::move(folder)),
        journal_(journal),
        stop_(std::move(stop)) {}

  Status Run() {
    const Status conducted = Conduct();
    Note(stop_.stop_requested() && !conducted.ok() ? Status(Interrupted()) : conducted);
    stop_ = {};
    Collect();
    for (const Cluster& cluster : clusters_) Note(cluster.Remove(blueprint_.Selector()));
    return outcome_;
  }

 private:
  Status Conduct() {
    FEDAGG_TRY(File::CreateFolder(folder_ / "logs"));
    for (const Place& place : spec_.places) {
      clusters_.push_back(FEDAGG_TRY(Cluster::Open(spec_, place, stop_)));
    }
    Tell(fmt::format("seed {}; its objects have the label {}", blueprint_.seed,
                     blueprint_.Selector()));
    Cluster& home = clusters_.front();
    const Entrance entrance = FEDAGG_TRY(Entrance::Open(blueprint_, home, stop_));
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
             has_data ? Words{"."} : Words{});
      Tell(fmt::format("{} in {} will dial {}", PartyName(index), cluster.name(),
                       server.ToString()));
      FEDAGG_TRY(
          cluster.Create(blueprint_.Party(index, server.ToString(), credentials, cluster.user())));
      if (stop_.stop_requested()) return Interrupted();
    }
    FEDAGG_TRY(Await(PodState::kRunning));
    Tell(fmt::format("to watch the rounds: {}",
                     fmt::join(home.Kubectl({"logs", "--follow", pods_.front().name, "--container",
                                             kMainContainer}),
                               " ")));
    for (const std::string& step : spec_.steps) FEDAGG_TRY(Give(step));
    return Await(PodState::kDone);
  }

  void AddPod(const std::string& role, const Cluster& cluster, const fs::path& folder,
              const Words& files) {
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
    const Pipeline ctl{.programs = {aggregator.cluster->Exec(aggregator.name, kKeeper,
                                                             {"fedagg", "ctl", step, kRunFolder})},
                       .timeout = deadline - Clock::now(),
                       .stop = abandon.get_token()};
    auto pending = std::async(std::launch::async, [&] { return ctl.Run(); });
    while (pending.wait_for(kRunningPoll) == std::future_status::timeout) {
      if (!CheckPods().ok()) abandon.request_stop();
    }
    return pending.get();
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

  void Collect() {
    const bool failed = !outcome_.ok();
    Refresh();
    if (!pods_.empty() && pods_.front().state.has_keeper) {
      StopServer();
      Note(FetchRun(pods_.front(), folder_, spec_.start_timeout));
    }
    for (const Pod& pod : pods_) {
      const Status saved = SaveLogs(pod, folder_ / "logs", /*with_description=*/failed);
      if (!saved.ok()) Tell(saved.error().message, LogLevel::kWarning);
    }
  }

  // So that it records how it ended, and its files hold still.
  void StopServer() {
    const Pod& aggregator = pods_.front();
    if (aggregator.state.phase != PodState::kRunning) return;
    (void)Pipeline{
        {aggregator.cluster->Exec(aggregator.name, kMainContainer, {"sh", "-c", "kill 1"})}}
        .Run();
    const TimePoint deadline = Clock::now() + kStopTimeout;
    while (aggregator.state.phase == PodState::kRunning && Clock::now() < deadline &&
           Sleep(kStartingPoll, {}).ok())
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

  const Blueprint& blueprint_;
  const Spec& spec_ = blueprint_.spec;
  const Staging& staging_ = blueprint_.staging;
  const fs::path folder_;
  const Journal& journal_;
  std::stop_token stop_;

  std::deque<Cluster> clusters_;
  std::vector<Pod> pods_;  // The aggregator's is the first.
  bool stopping_ = false;
  Status outcome_;
};

}  // namespace

Status RunTrial(const Blueprint& blueprint, const fs::path& folder, const Journal& journal,
                const std::stop_token& stop) {
  return Trial(blueprint, folder, journal, stop).Run();
}

}  // namespace fedagg::cli::experiment
