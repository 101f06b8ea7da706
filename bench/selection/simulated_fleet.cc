// Runs the real coordinator, FedAvg and reference trainer with simulated devices and a virtual
// clock:
//
//   simulated_fleet POLICY FAIR_SHARE mixed|rare SEED
//
// Each line of output has the seconds, the rounds so far, the accuracy, the accuracy on the rare
// classes, and the share of accepted updates that were reserved.

#include <algorithm>
#include <functional>
#include <map>

#include "bench/selection/devices.h"
#include "client/trainer/cpu_learner.h"
#include "client/trainer/mlp.h"
#include "client/trainer/trainer.h"
#include "core/aggregate/aggregator.h"
#include "core/backend/cpu/cpu_backend.h"
#include "core/text/text.h"
#include "server/coordinator/coordinator.h"

namespace fedagg::bench {
namespace {

using namespace std::chrono_literals;

constexpr Duration kRunTime = 3h;
constexpr Duration kTestInterval = 30s;
constexpr Duration kCommitTime = 500ms;
constexpr Duration kTimeAway = 60s;
constexpr double kDropOut = 0.1;
constexpr double kJitter = 0.15;

class Simulation {
 public:
  Simulation(const RunPlan& plan, std::vector<Device> devices, Dataset test)
      : coordinator_(plan, now_),
        random_(plan.seed),
        devices_(std::move(devices)),
        test_(std::move(test)) {
    // Ties are broken by name, so a name must not reveal the device's speed.
    for (size_t i = 0; i < devices_.size(); ++i) {
      devices_[i].properties["name"] = fmt::format("{:016x}", random_.Next());
      trainers_.push_back(MakeTrainer({.shard = {i, kDevices}}, {std::move(devices_[i].data), {}}));
      Connect(i, 0s);
    }
    for (size_t i = 0; i < test_.size(); ++i)
      tests_.at(test_.labels[i] >= kFirstRareClass ? 1 : 0).push_back(i);
    for (Duration time = kTestInterval; time <= kRunTime; time += kTestInterval)
      After(time, [this] { PrintAccuracy(); });
  }

  void Run() {
    while (now_ <= TimePoint(kRunTime)) {
      if (const auto wake_up = coordinator_.NextWakeUp();
          wake_up && *wake_up < schedule_.begin()->first) {
        now_ = *wake_up;
        Step(event::TimePassed{});
        continue;
      }
      const auto next = schedule_.extract(schedule_.begin());
      now_ = next.key();
      next.mapped()();
    }
  }

 private:
  void After(Duration delay, std::function<void()> action) {
    schedule_.emplace(now_ + delay, std::move(action));
  }

  void Step(const Event& event) {
    for (const Effect& effect : coordinator_.Step(now_, event)) {
      std::visit([this](const auto& what) { Do(what); }, effect);
    }
  }

  void Connect(size_t device, Duration delay) {
    const ConnectionId connection{device_of_.size()};
    device_of_.push_back(device);
    After(delay, [=, this] { Step(event::Joined{connection, "simulated"}); });
  }

  void Do(const effect::Assign& assign) {
    const size_t device = device_of_[static_cast<size_t>(assign.connection)];
    if (assign.kind == TaskKind::kProperties) {
      const event::Replied replied{assign.connection, assign.task,
                                   TaskResponse{.values = devices_[device].properties}};
      return After(0s, [=, this] { Step(replied); });
    }
    const double seconds = devices_[device].seconds * random_.Uniform(1 - kJitter, 1 + kJitter);
    const auto time = std::chrono::round<Duration>(seconds * 1s);
    if (random_.Uniform(0, 1) < kDropOut) {
      const auto until = std::chrono::round<Duration>(random_.Uniform(0, 1) * time);
      After(until, [=, this] { Step(event::Left{assign.connection, "dropped out"}); });
      return Connect(device, until + kTimeAway);
    }
    After(time, [=, this, global = global_] {
      FitResult result = *trainers_[device]->Fit(*CopyOfMlp(*global), assign.config);
      upload_ = *Seal(std::move(result.model));
      Step(event::Replied{assign.connection, assign.task,
                          TaskResponse{result.examples, {}, result.metrics}});
    });
  }

  void Do(const effect::AdoptInitialModel& adopt) {
    After(0s, [this, task = adopt.task] { Step(event::ModelCommitted{task}); });
  }

  void Do(const effect::AcceptUpdate& accept) {
    aggregator_->Add(accept.client, accept.weight, upload_);
  }
  void Do(const effect::DiscardUpdates&) { aggregator_->Discard(); }

  void Do(const effect::Aggregate& aggregate) {
    After(kCommitTime, [this, task = aggregate.task] {
      global_ = aggregator_->Finish()->model;
      Step(event::ModelCommitted{task});
    });
  }

  void Do(const effect::SaveRound& save) {
    if (save.record.failure) return;
    rounds_ = save.record.round;
    for (const auto& [name, result] : save.record.fit.accepted) {
      ++accepted_;
      if (save.record.selection.chosen.at(name).reserved) ++reserved_;
    }
  }

  void Do(const effect::Finish& finish) { FEDAGG_CHECK(finish.outcome.ok()); }
  void Do(const auto&) {}

  void PrintAccuracy() {
    if (std::exchange(tested_, global_) != global_) {
      Model mlp = *CopyOfMlp(*global_);
      std::ranges::transform(tests_, correct_.begin(), [&](const std::vector<size_t>& order) {
        return static_cast<double>(
            CpuLearner().Test(WeightsOf(mlp), {test_.pixels, test_.labels, order})->correct);
      });
    }
    fmt::print("{} {} {} {} {}\n", Seconds(now_.time_since_epoch()), rounds_,
               (correct_[0] + correct_[1]) / static_cast<double>(test_.size()),
               correct_[1] / static_cast<double>(tests_[1].size()),
               reserved_ / std::max(accepted_, 1.0));
  }

  TimePoint now_;
  Coordinator coordinator_;
  Random random_;
  std::multimap<TimePoint, std::function<void()>> schedule_;
  std::vector<Device> devices_;
  std::vector<std::unique_ptr<Client>> trainers_;
  std::vector<size_t> device_of_;  // The device of each connection.

  SealedModel global_ = *Seal(*UntrainedMlp());
  SealedModel upload_;
  std::unique_ptr<Backend> backend_ = MakeCpuBackend();
  std::unique_ptr<Aggregator> aggregator_ =
      *Aggregator::Make(*Pipeline::Make({}), *backend_, global_);

  Dataset test_;
  std::array<std::vector<size_t>, 2> tests_;  // Test examples: common, then rare classes.
  std::array<double, 2> correct_{};
  SealedModel tested_;
  uint64_t rounds_ = 0;
  double accepted_ = 0;
  double reserved_ = 0;
};

}  // namespace
}  // namespace fedagg::bench

int main(int argc, char** argv) {
  using namespace fedagg;  // NOLINT(google-build-using-namespace)
  FEDAGG_CHECK(argc == 5);
  const auto* policy = std::ranges::find(kPolicyNames, argv[1]);
  FEDAGG_CHECK(policy != kPolicyNames.end());
  const RunPlan plan{.rounds = UINT64_MAX,
                     .min_clients = bench::kDevices,
                     .clients_per_round = 10,
                     .max_failed_rounds = 10,
                     .evaluate_every = 0,
                     .seed = ParseNumber<uint64_t>(argv[4]).value(),
                     .selection = {.select = static_cast<Policy>(policy - kPolicyNames.begin()),
                                   .over_select = 1.3,
                                   .fair_share = ParseNumber<double>(argv[2]).value()},
                     .round_timeout = std::chrono::minutes(2),
                     .has_initial_model = true};
  TrainerData data = *TrainerData::Load({});
  auto devices = bench::MakeDevices(data.train, argv[3] == std::string_view("rare"),
                                    Random(plan.seed).Fork("fleet"));
  bench::Simulation(plan, std::move(devices), std::move(data.test)).Run();
}
