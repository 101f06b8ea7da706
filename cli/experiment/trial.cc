#include "cli/experiment/trial.h"

#include <deque>
#include <future>

#include "cli/experiment/entrance.h"
#include "cli/experiment/pod_state.h"
#include "core/base/file.h"
#include "core/base/units.h"
#include "server/runtime/run_folder.h"

namespace fedagg::cli::experiment {
namespace {

namespace fs = std::filesystem;

constexpr Duration kStartingPoll = std::chrono::milliseconds(500);
constexpr Duration kRunningPoll = std::chrono::seconds(3);

struct Pod {
  std::string role;
  std::string name;
  const Cluster* cluster;
  fs::path folder;  // Its files are copied from here.
  Words files;      // Those that are yet to be.
  PodState state;

  std::string Describe() const {
    return fmt::format("{} in {} {}", role, cluster->name(), state.reason);
  }
};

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
        if (pod.state.phase == PodState::kStaging && !pod.files.empty()) FEDAGG_TRY(Stage(pod));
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

  Status Stage(Pod& pod) const {
    Words pack = {
        "tar", "--create", "--dereference", "--mode=u+rwX", "--directory=" + pod.folder.string(),
        "--"};
    std::ranges::move(std::exchange(pod.files, {}), std::back_inserter(pack));
    const Words unpack = {"tar", "--extract", "--directory", kStageFolder,
                          fmt::format("--one-top-level={}", kStagedFiles)};
    const Pipeline copy{.programs = {pack, pod.cluster->Exec(pod.name, kStager, unpack)},
                        .timeout = spec_.command_timeout,
                        .stop = stop_};
    FEDAGG_TRY(copy.Run().In("copying the files of " + pod.role));
    // The container may end before it has answered, so only the pod's state tells how this went.
    (void)Pipeline{{pod.cluster->Exec(pod.name, kStager, {"touch", kStagedMark})}}.Run();
    return {};
  }

  // Watches the pods meanwhile: a server would wait long for a party that has crashed.
  Status Give(const std::string& step) {
    stopping_ = step == "stop";
    std::stop_source abandon;
    const std::stop_callback on_stop(stop_, [&] { abandon.request_stop(); });
    const Pod& aggregator = pods_.front();
    const Pipeline ctl{.programs = {aggregator.cluster->Exec(aggregator.name, kKeeper,
                                                             {"fedagg", "ctl", step, kRunFolder})},
                       .timeout = spec_.command_timeout,
                       .stop = abandon.get_token()};
    auto pending = std::async(std::launch::async, [&] { return ctl.Run(); });
    while (pending.wait_for(kRunningPoll) == std::future_status::timeout) {
      if (Status pods = CheckPods().In("during " + step); !pods.ok()) {
        abandon.request_stop();
        return pods;
      }
    }
    Result<std::string> answer = pending.get();
    if (!answer.ok() && !stop_.stop_requested()) {
      const Status pods = CheckPods();
      return Fail("{} failed: {}{}", step, answer.error().message,
                  pods.ok() ? "" : "; " + pods.error().message);
    }
    Tell(fmt::format("{}: {}", step, Trim(FEDAGG_TRY(std::move(answer)))));
    return {};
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
    Refresh();
    const bool failed = !outcome_.ok();
    for (const Pod& pod : pods_) {
      const auto save = [&](const Words& arguments, std::string_view suffix) {
        const Pipeline fetch{.programs = {pod.cluster->Kubectl(arguments)},
                             .output = folder_ / "logs" / fmt::format("{}.{}", pod.role, suffix)};
        Note(fetch.Run().In("collecting the log of " + pod.role));
      };
      if (pod.state.has_log) save({"logs", pod.name, "--container", kMainContainer}, "out");
      if (failed) save({"describe", "pods", "--selector=" + blueprint_.Selector(pod.role)}, "pod");
    }
    if (!pods_.empty() && pods_.front().state.has_keeper) Note(FetchRun(pods_.front()));
  }

  Result<std::string> FetchRun(const Pod& aggregator) const {
    const fs::path run = kRunFolder;
    // From the parent, which exists even if the server did not get as far as making its own folder.
    const Words pack = {"tar",
                        "--create",
                        "--ignore-failed-read",
                        "--exclude=checkpoints",
                        fmt::format("--exclude={}", kControlFile),
                        "--directory",
                        run.parent_path(),
                        run.filename()};
    const Words unpack = {"tar", "--extract", "--no-same-owner", "--strip-components=1",
                          "--directory=" + folder_.string()};
    const Pipeline fetch{
        .programs = {aggregator.cluster->Exec(aggregator.name, kKeeper, pack), unpack},
        .timeout = spec_.start_timeout};
    return fetch.Run().In("collecting the run's files");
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
