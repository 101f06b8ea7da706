#pragma once

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "core/base/overloaded.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/task_results.h"

namespace fedagg {

// Drives a coordinator. Each method returns a transcript, which lists the effects of its last step.
// The transcript omits the log, so that log messages can be reworded. Connections are numbered from
// 1, in the order in which they join.
class Script : public testing::Test {
 protected:
  std::string Step(const Event& event) {
    if (!coordinator) coordinator.emplace(plan, now, stored);
    std::vector<std::string> lines;
    for (const Effect& effect : coordinator->Step(now, event)) {
      std::string line = Perform(effect);
      if (!line.empty()) lines.push_back(std::move(line));
    }
    return fmt::format("{}", fmt::join(lines, "; "));
  }

  std::string Connect() { return Step(event::Joined{ConnectionId{++connections}, "peer"}); }
  // After LoseConnection the coordinator expects the client to reconnect. After Leave it does not.
  std::string Leave(uint64_t id) { return Step(event::Left{ConnectionId{id}, "killed"}); }
  std::string LoseConnection(uint64_t id) {
    return Step(event::Left{ConnectionId{id}, "cut", true});
  }
  std::string Commit() { return Step(event::ModelCommitted{commit}); }
  std::string Wait(Duration time) {
    now += time;
    return Step(event::TimePassed{});
  }
  std::string Reply(uint64_t id, Answer answer = TaskResponse{.examples = 10, .loss = 1}) {
    return Step(event::Replied{ConnectionId{id}, tasks.at(id).task, std::move(answer)});
  }
  std::string Join(const std::string& name, ScalarMap properties = {}) {
    Connect();
    properties["name"] = name;
    return Reply(connections, TaskResponse{.values = properties});
  }

  // Runs up to the first fit, with clients a, b, c, ...
  std::string Start(size_t clients) {
    plan.min_clients = clients;
    plan.has_initial_model = true;
    for (size_t i = 0; i < clients; ++i) Join({static_cast<char>('a' + i)});
    return Commit();
  }

  std::string Perform(const Effect& effect) {
    const auto on = [](std::string_view what, ConnectionId id) {
      return fmt::format("{} {}", what, static_cast<uint64_t>(id));
    };
    using namespace std::string_literals;
    return std::visit(
        Overloaded{
            [&](const effect::Assign& e) {
              tasks.insert_or_assign(static_cast<uint64_t>(e.connection), e);
              return on(NameOf(e.kind), e.connection);
            },
            [&](const effect::Dismiss& e) {
              std::string words;
              for (const ConnectionId id : e.connections) {
                words += (words.empty() ? "" : "; ") + on("dismiss", id);
              }
              return words;
            },
            [&](const effect::Disconnect& e) { return on("disconnect", e.connection); },
            [&](const effect::AdoptPlan& e) { return "adopt plan " + e.text; },
            [&](const effect::HoldParameters&) { return ""s; },
            [&](const effect::AdoptInitialModel& e) {
              return commit = e.task, fleet = e.run_state.fleet, "adopt"s;
            },
            [&](const effect::AcceptUpdate& e) { return "accept " + e.client; },
            [&](const effect::HoldUpdate& e) { return "hold " + e.client; },
            [&](const effect::AcceptHeldUpdate& e) {
              return weights[e.client] = e.weight, "accept " + e.client;
            },
            [&](const effect::DropHeldUpdate& e) { return "drop " + e.client; },
            [&](const effect::AcceptMaskedStep&) { return "accept masked"s; },
            [&](const effect::UnmaskSums&) { return "unmask"s; },
            [&](const effect::SaveUnmasking&) { return "save unmasking"s; },
            [&](const effect::SaveRelease&) { return "save release"s; },
            [&](const effect::Aggregate& e) {
              step_scale = e.step_scale;
              return commit = e.task, stored = e.run_state, "aggregate"s;
            },
            [&](const effect::EvaluateModel& e) { return evaluation = e.task, "run command"s; },
            [&](const effect::SelectCohort& e) { return cohort_request = e, "select"s; },
            [&](const effect::DiscardUpdates&) { return "discard"s; },
            [&](const effect::ShowFleet&) { return "table"s; },
            [&](const effect::SaveFleet& e) { return fleet = e.record, ""s; },
            [&](const effect::SaveRound& e) {
              record = e.record;
              stored = e.run_state;
              return fmt::format("round {} {}", record.round, record.failure ? "failed" : "ok");
            },
            [&](const effect::SaveEvaluation& e) {
              return evaluation_record = e.record, "save evaluation"s;
            },
            [&](const effect::KeepModel& e) { return fmt::format("keep {}", e.round); },
            [&](const effect::ReplyToCommand& e) {
              return e.result.ok() ? fmt::format("obeyed at {}", e.result->round)
                                   : "refused: " + e.result.error().message;
            },
            [&](const effect::LogLine& e) { return log.push_back(e.text), ""s; },
            [&](const effect::Finish& e) {
              outcome = e.outcome;
              return outcome.ok() ? "done"s : "fail"s;
            }},
        effect);
  }

  RunPlan plan{.rounds = 2, .evaluate_every = 0, .round_timeout = std::chrono::seconds(60)};
  std::optional<Coordinator> coordinator;
  TimePoint now;
  uint64_t connections = 0;
  std::map<uint64_t, effect::Assign> tasks;
  std::map<std::string, double> weights;  // Of the held updates that were accepted.
  double step_scale = 1;
  TaskId commit{};
  TaskId evaluation{};
  effect::SelectCohort cohort_request{};
  std::optional<CoordinatorState> stored;
  RoundRecord record;
  EvaluationRecord evaluation_record;
  FleetRecord fleet;
  std::vector<std::string> log;
  Status outcome;
};

}  // namespace fedagg
