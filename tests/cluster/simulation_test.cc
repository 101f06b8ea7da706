// A server over the simulator, with hooks. These tests also run under ThreadSanitizer.

#include "server/server.h"
#include "server/simulation/simulator.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

SealedModel Scalar32(double value) { return MakeModel({{{DType::kF32, {1}}, {value}, "w"}}); }

// Client i adds i times the config's "rate" to the model.
Result<std::vector<Reply>> AddIndex(const std::vector<ClientTask>& tasks) {
  std::vector<Reply> replies;
  for (const auto& [client, task] : tasks) {
    const double step = static_cast<double>(client) * FindNumber(task.config, "rate").value_or(1);
    const SealedModel trained = Scalar32(task.model.values->values<float>(0)[0] + step);
    replies.push_back({task.id, TaskResponse{.examples = 1}, *Upload(task.target, *trained)});
  }
  return replies;
}

class Simulated : public testing::Test {
 protected:
  Status Simulate() {
    Simulator simulator(spec);
    const auto server =
        FEDAGG_TRY(Server::Create(config, {.clock = &simulator}, {simulator.transport()}));
    FEDAGG_TRY(server->Start());
    Status outcome = server->Run();
    model = server->model()->values<float>(0)[0];
    elapsed = simulator.Now().time_since_epoch();
    return outcome;
  }

  SimulationSpec spec{.devices = {{.fit_time = 1min}, {.fit_time = 2min}, {.fit_time = 30min}},
                      .run_tasks = AddIndex};
  ServerConfig config{.plan = {.rounds = 2, .min_clients = 3, .evaluate_every = 0},
                      .initial_parameters = Scalar32(0),
                      .is_simulation = true};
  float model = 0;
  Duration elapsed{};
};

TEST_F(Simulated, ARoundTakesTheVirtualTimeOfItsSlowestClient) {
  EXPECT_THAT(Simulate(), IsOk());
  EXPECT_EQ(model, 2);
  EXPECT_EQ(elapsed, 1h);
}

TEST_F(Simulated, HooksSteerEachRoundInOrder) {
  std::vector<std::string> calls;
  config.hooks = {
      .fit_config = [&](uint64_t round, const NamedClient& client) -> Result<ScalarMap> {
        calls.push_back("configure " + client.name);
        return ScalarMap{{"rate", 10.0 * static_cast<double>(round)}};
      },
      .select = [&](uint64_t round, const auto& clients) -> Result<std::set<std::string>> {
        calls.emplace_back("select");
        return std::set{clients.at(round).name};
      },
      .evaluate = [&](const GlobalModel& global, const std::stop_token&) -> Result<ScalarMap> {
        calls.push_back(fmt::format("evaluate {}", global.values->values<float>(0)[0]));
        return ScalarMap();
      },
      .on_round = [&](const std::string&) { return calls.emplace_back("record"), Status(); }};
  EXPECT_THAT(Simulate(), IsOk());
  EXPECT_THAT(calls, ElementsAre("select", "configure 1", "evaluate 10", "record", "select",
                                 "configure 2", "evaluate 50", "record"));
}

TEST_F(Simulated, AfterAHookFailsNoClientWorksAndNoHookIsCalled) {
  size_t records = 0;
  config.hooks.on_round = [&](const std::string&) -> Status {
    ++records;
    return Error{"it raised", ErrorCode::kHookFailed};
  };
  EXPECT_THAT(Simulate(), FailsWith("it raised"));
  EXPECT_EQ(records, 1);
  EXPECT_EQ(model, 1);
  EXPECT_EQ(elapsed, 30min);
}

TEST_F(Simulated, AFailureOfTheClientsHostEndsTheRun) {
  spec.run_tasks = [](const auto&) -> Result<std::vector<Reply>> { return Fail("a worker died"); };
  EXPECT_THAT(Simulate(), FailsWith("a worker died"));
  EXPECT_EQ(elapsed, 0s);
}

}  // namespace
}  // namespace fedagg
