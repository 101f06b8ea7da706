// Tests the choice of a back end, and the recovery from a GPU failure.

#include "core/aggregate/backend_selector.h"

#include <regex>

#include "core/backend/cpu/cpu_backend.h"
#include "core/tensor/safetensors.h"
#include "server/aggregation/round_aggregator.h"
#include "server/server.h"
#include "tests/cuda_sim/simulated.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

using sim::Failure;
using testing::ElementsAre;
using testing::HasSubstr;

// The simulator is never faster than the CPU, so these costs are invented. The GPU wins if a round
// has at least `least` updates.
BackendSelector::Estimator GpuWinsFrom(size_t least) {
  return [=](const Pipeline&, const Schema&, size_t updates, Backend&, Backend&) -> Result<Costs> {
    return Costs{2, updates >= least ? 1.0 : 3.0, updates, 100};
  };
}

Backends Open(BackendChoice choice) {
  sim::Configure({});
  return {choice != BackendChoice::kCuda ? MakeCpuBackend() : nullptr,
          choice != BackendChoice::kCpu ? *sim::Open({0}) : nullptr};
}

class Federation {
 public:
  Federation(const PipelineSpec& spec, BackendChoice choice,
             const BackendSelector::Estimator& estimate = GpuWinsFrom(0), size_t size = 300)
      : synthetic_(*SyntheticUpdates::Make(DType::kF32, 12, size, 1)),
        setup_{.backends = Open(choice), .estimate = estimate, .expected_updates = 5},
        rounds_(*RoundAggregator::Make(setup_, *Pipeline::Make(spec), global_, {false})) {}

  RoundOutcome Round(size_t updates = 5) {
    for (size_t i = 0; i < updates; ++i) {
      rounds_->Add(std::to_string(i), 1, {std::const_pointer_cast<Model>(synthetic_.updates()[i])});
    }
    RoundOutcome done = rounds_->Finish();
    if (done.aggregate.ok()) global_ = done.aggregate->model;
    return done;
  }

  Values global() const { return ValuesOf(*global_, 0); }

 private:
  SyntheticUpdates synthetic_;
  SealedModel global_ = synthetic_.reference();
  AggregationSetup setup_;
  std::unique_ptr<RoundAggregator> rounds_;
};

template <typename Work>
std::string LogOf(Work work) {
  testing::internal::CaptureStderr();
  work();
  return testing::internal::GetCapturedStderr();
}

TEST(BackendSelector, MeasuresBothAndSaysWhatItChose) {
  for (const PipelineSpec& spec :
       {PipelineSpec{}, PipelineSpec{"monna", 1, {{"trusted", "site"}}}}) {
    const std::string log = LogOf([&] { Federation(spec, BackendChoice::kAuto, MeasureCosts); });
    std::smatch found;
    ASSERT_TRUE(std::regex_search(
        log, found,
        std::regex(R"(auto chose (\w+) .* takes (\S+) ms on cpu and (\S+) ms on cuda)")))
        << log;
    const double cpu = std::stod(found[2]);
    const double gpu = std::stod(found[3]);
    EXPECT_TRUE(found[1] == "cpu" ? cpu <= gpu : gpu <= cpu) << log;
  }
}

TEST(BackendSelector, TriesAShortCopyOfTheModelWithItsBuffersAndIntegers) {
  const auto schema = *Schema::Make({{"w", {DType::kF16, {100, 50}}},
                                     {"mean", {DType::kF32, {3}}},
                                     {"none", {DType::kF32, {0}}},
                                     {"count", {DType::kI64, {}}}});
  const SyntheticUpdates synthetic = *SyntheticUpdates::Like(*schema, 3, 2000);
  const Schema& shortened = synthetic.reference()->schema();
  EXPECT_THAT(shortened.byte_size(), testing::AllOf(testing::Gt(1000), testing::Le(2000)));
  EXPECT_EQ(shortened.tensors()[1].type, (TensorType{DType::kF32, {1}}));
  EXPECT_EQ(shortened.extent(2).size, 0);

  const Backends backends = Open(BackendChoice::kAuto);
  const auto launches = [&](const std::string& buffer) {
    const Pipeline pipeline =
        *Pipeline::Make({.rule = "krum", .byzantine = 0, .buffers = {{buffer}}});
    return sim::CountIncrease(&sim::Counts::launches, [&] {
      EXPECT_EQ(MeasureCosts(pipeline, *schema, 3, *backends.cpu, *backends.gpu)->update_bytes,
                schema->byte_size());
    });
  };
  EXPECT_NE(launches("mean"), launches("none"));
}

TEST(BackendSelector, ChoosesAgainWhenRoundsChangeSizeAndTakesItsStateAlong) {
  const PipelineSpec spec{.rule = "median", .optimizer = "fedadam"};
  Federation moving(spec, BackendChoice::kAuto, GpuWinsFrom(8));
  Federation still(spec, BackendChoice::kCpu);
  std::vector<std::string_view> used;
  for (const size_t updates : {5, 9, 12, 12, 3, 3}) {
    used.push_back(moving.Round(updates).backend);
    still.Round(updates);
  }
  EXPECT_THAT(used, ElementsAre("cpu", "cpu", "cpu", "cuda", "cuda", "cpu"));
  EXPECT_THAT(moving.global(), testing::Pointwise(testing::DoubleNear(1e-6), still.global()));
}

TEST(BackendSelector, HoldsNothingOnTheGpuWhileItPrefersTheCpu) {
  const size_t resets = sim::counts().resets;
  Federation federation({.rule = "median", .optimizer = "fedadam"}, BackendChoice::kAuto,
                        GpuWinsFrom(8));
  std::vector<bool> holds = {sim::LiveResources() > 0};
  for (const size_t updates : {12, 12, 3, 3}) {
    ASSERT_THAT(federation.Round(updates).aggregate, IsOk());
    holds.push_back(sim::LiveResources() > 0);
  }
  EXPECT_THAT(holds, ElementsAre(false, false, true, true, false));
  EXPECT_EQ(sim::counts().resets - resets, 2);
}

TEST(BackendSelector, NeverResetsAGpuThatOtherLibrariesShare) {
  const SyntheticUpdates synthetic = *SyntheticUpdates::Make(DType::kF32, 3, 300, 1);
  AggregationSetup setup{
      .backends = Open(BackendChoice::kAuto), .estimate = GpuWinsFrom(8), .expected_updates = 3};
  setup.backends.shares_gpu = true;
  const size_t resets = sim::counts().resets;
  const auto rounds = *RoundAggregator::Make(setup, *Pipeline::Make({.rule = "median"}),
                                             synthetic.reference(), {false});
  EXPECT_EQ(rounds->selector().preferred(), "cpu");
  EXPECT_EQ(sim::counts().resets, resets);
}

TEST(BackendSelector, StaysOnTheCpuIfTheGpuDoesNotOpenAgain) {
  Federation federation({.rule = "median"}, BackendChoice::kAuto, GpuWinsFrom(8));
  federation.Round(12);
  sim::Configure({.device_bytes = 0});
  EXPECT_THAT(LogOf([&] { EXPECT_EQ(federation.Round(12).backend, "cpu"); }),
              HasSubstr("out of memory"));
  EXPECT_EQ(sim::LiveResources(), 0);
}

TEST(BackendSelector, ScalesUpOnlyTheCostPerByte) {
  // The GPU has a higher fixed cost, so it is slower in the trial but faster at the real size.
  EXPECT_DOUBLE_EQ(Extrapolate({10, 0.1}, {100, 1}, 1000), 10);
  EXPECT_DOUBLE_EQ(Extrapolate({10, 1.01}, {100, 1.1}, 1000), 2);
  EXPECT_EQ(Extrapolate({10, 1.2}, {100, 1.1}, 1000), 1.1);
  EXPECT_EQ(Extrapolate({100, 1}, {100, 1.1}, 1000), 1.1);
}

TEST(BackendSelector, ARoundThatTheUpdatesSpoilIsNotBlamedOnTheGpu) {
  Federation federation({"krum", 1}, BackendChoice::kAuto);
  const RoundOutcome done = federation.Round(4);
  EXPECT_THAT(done.aggregate, FailsWith("needs 5"));
  EXPECT_EQ(done.recovery, RecoveryAction::kNone);
  EXPECT_EQ(federation.Round().backend, "cuda");
}

TEST(BackendSelector, AFullGpuGivesTheRoundToTheCpuAndIsTriedAgain) {
  for (const char* rule : {"fedavg", "median"}) {
    Federation federation({.rule = rule, .optimizer = "fedadam"}, BackendChoice::kAuto);
    sim::Configure({.device_bytes = 0});
    const std::string log = LogOf([&] {
      const RoundOutcome done = federation.Round();
      EXPECT_THAT(done.aggregate, IsOk());
      EXPECT_EQ(done.backend, "cpu");
    });
    EXPECT_THAT(log, HasSubstr("the GPU is out of memory, so the CPU does this round: CUDA"));
    sim::Configure({});
    EXPECT_EQ(federation.Round().backend, "cuda");
  }
}

// Runs two rounds, in which the GPU fails after `calls` calls, and then a third round. Returns
// false if the two rounds made too few calls to reach the failure.
bool SurvivesFailure(const PipelineSpec& spec, size_t calls, Failure failure,
                     const Values& expected) {
  Federation federation(spec, BackendChoice::kAuto);
  sim::FailAfter(calls, failure);
  bool left_gpu = false;
  const std::string log = LogOf([&] {
    for (int round = 0; round < 2; ++round) {
      RoundOutcome done = federation.Round();
      if (done.recovery == RecoveryAction::kRetry && spec.rule == "fedavg")
        done = federation.Round();
      EXPECT_THAT(done.aggregate, IsOk());
      left_gpu |= done.backend == "cpu";
    }
  });
  if (sim::TakeFailure().empty()) return false;
  EXPECT_EQ(left_gpu, log.find("so the CPU does") != std::string::npos) << log;
  const std::string_view last = federation.Round().backend;
  EXPECT_TRUE(failure != Failure::kPermanent || last == "cpu");
  EXPECT_THAT(federation.global(), testing::Pointwise(testing::DoubleNear(1e-6), expected));
  return true;
}

TEST(BackendSelector, AFailureAtAnyCallEndsInTheModelThatTheCpuAloneMakes) {
  for (const PipelineSpec& spec :
       {PipelineSpec{.optimizer = "fedadam"},
        PipelineSpec{.rule = "multi-krum", .byzantine = 1, .optimizer = "fedyogi"},
        PipelineSpec{.rule = "centered-clipping", .options = {{"tau", 0.01}}}}) {
    Federation unbroken(spec, BackendChoice::kCpu);
    for (int round = 0; round < 3; ++round) unbroken.Round();
    for (const Failure failure : {Failure::kOutOfMemory, Failure::kPermanent}) {
      size_t calls = 0;
      while (SurvivesFailure(spec, calls, failure, unbroken.global())) {
        ASSERT_FALSE(HasFailure()) << spec.rule << ", call " << calls;
        ++calls;
      }
      EXPECT_GT(calls, 100);
    }
  }
}

TEST(BackendSelector, AFaultInAStreamingClipCostsOneAttempt) {
  constexpr size_t kStreamingSize = 70'000;
  const PipelineSpec spec{.options = {{"max_norm", 1.0}}, .pre = {"clip"}, .optimizer = "fedavgm"};
  Federation unbroken(spec, BackendChoice::kCpu, GpuWinsFrom(0), kStreamingSize);
  Federation federation(spec, BackendChoice::kAuto, GpuWinsFrom(0), kStreamingSize);
  for (int round = 0; round < 2; ++round) unbroken.Round(2);
  EXPECT_EQ(federation.Round(2).backend, "cuda");
  sim::FailAfter(20, Failure::kPermanent);
  EXPECT_THAT(LogOf([&] { EXPECT_EQ(federation.Round(2).recovery, RecoveryAction::kRetry); }),
              HasSubstr("the GPU lost this round's sum"));
  EXPECT_EQ(federation.Round(2).backend, "cpu");
  EXPECT_THAT(federation.global(),
              testing::Pointwise(testing::DoubleNear(1e-6), unbroken.global()));
}

// A client that answers every task at once. Client 1 makes the GPU fail at the start of round two.
class Client final : public ClientChannel {
 public:
  Client(TransportSink& sink, ConnectionId id) : sink_(sink), id_(id) {}

  void SendTask(Task task) override {
    if (task.kind == TaskKind::kFit && ++fits_ == 2 && id_ == ConnectionId{1})
      sim::FailAfter(0, Failure::kPermanent);
    sink_.OnReply(id_,
                  {task.id, TaskResponse{1}, {std::const_pointer_cast<Model>(task.model.values)}});
  }
  void SendRunEnd(Result<GlobalModel>) override { sink_.OnLeft({id_, "dismissed"}); }
  void Close(const std::string& reason) override { sink_.OnLeft({id_, reason}); }

 private:
  TransportSink& sink_;
  ConnectionId id_;
  int fits_ = 0;
};

class ThreeClients final : public Transport {
 public:
  Status Start(const TransportContext& context) override {
    for (uint64_t id = 1; id <= 3; ++id)
      context.sink.OnJoined(std::make_shared<Client>(context.sink, ConnectionId{id}), {"here"});
    return {};
  }
};

// Returns each record's status and back end, and then how the run ended.
std::string Serve(const std::string& rule, BackendChoice choice) {
  const TemporaryFolder folder;
  const std::filesystem::path initial = folder.path() / "initial.safetensors";
  EXPECT_THAT(WriteSafetensors(initial, *MakeModel({{{DType::kF32, {2}}, {1, 2}}}), 0), IsOk());
  const auto make_transport = [](const ServerConfig&) {
    return Result<std::unique_ptr<Transport>>(std::make_unique<ThreeClients>());
  };
  const auto server = *Server::Create(
      {.plan = {.rounds = 3, .min_clients = 3, .max_failed_rounds = 1, .evaluate_every = 0},
       .pipeline = {rule},
       .backend = {choice},
       .initial_model = initial,
       .out = folder.path() / "run"},
      {.open_backends = [](const BackendOptions& options) { return Open(options.choice); },
       .estimate_costs = GpuWinsFrom(0)},
      {make_transport});
  EXPECT_THAT(server->Start(), IsOk());
  const Status outcome = server->Run();
  const std::regex record(R"re(.*"status":"(\w+)".*"backend":"(\w+)".*\n)re");
  return std::regex_replace(Contents(folder.path() / "run/rounds.jsonl"), record, "$1 on $2; ") +
         (outcome.ok() ? "done" : outcome.error().message);
}

TEST(Server, UnderAutoAFaultCostsNoRoundAndUnderCudaItEndsTheRun) {
  EXPECT_EQ(Serve("median", BackendChoice::kAuto), "ok on cuda; ok on cpu; ok on cpu; done");
  EXPECT_EQ(Serve("fedavg", BackendChoice::kAuto),
            "ok on cuda; failed on cuda; ok on cpu; ok on cpu; done");
  EXPECT_THAT(Serve("median", BackendChoice::kCuda),
              testing::StartsWith("ok on cuda; failed on cuda; CUDA failed while"));
}

}  // namespace
}  // namespace fedagg
