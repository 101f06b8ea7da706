#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/io/file.h"
#include "experiment/pod_state.h"
#include "experiment/process_chain.h"
#include "experiment/summary.h"
#include "tests/support/matchers.h"

namespace fedagg::experiment {
namespace {

using namespace std::chrono_literals;

PodState StateOf(std::string_view status) {
  const std::string list =
      fmt::format(R"({{"items": [{{"metadata": {{"name": "p"}}, "status": {}}}]}})", status);
  return json::Read(list, ReadPodStates)->at("p");
}

// The end-to-end tests cannot cause these states: their clusters have no registry and enforce no
// limits.
TEST(PodState, NamesFailedPullsKillsAndEvictions) {
  const auto main_is = [](std::string_view state) {
    return StateOf(
        fmt::format(R"({{"containerStatuses": [{{"name": "main", "state": {}}}]}})", state));
  };
  EXPECT_EQ(main_is(R"({"waiting": {"reason": "ErrImagePull"}})").phase, PodState::kPending);
  EXPECT_EQ(main_is(R"({"waiting": {"reason": "ImagePullBackOff", "message": "denied"}})"),
            (PodState{PodState::kFailed, "cannot pull its image: ImagePullBackOff: denied"}));
  EXPECT_EQ(main_is(R"({"terminated": {"reason": "OOMKilled", "exitCode": 137}})"),
            (PodState{PodState::kFailed, "crashed with status 137: OOMKilled", true}));
  EXPECT_EQ(StateOf(R"({"phase": "Failed", "reason": "Evicted", "message": "no disk"})"),
            (PodState{PodState::kFailed, "has failed: Evicted: no disk"}));
}

TEST(PodState, AnInjectedContainerMattersOnlyIfOursCannotFinish) {
  const auto with_failed_proxy = [](std::string_view phase, std::string_view main) {
    return StateOf(fmt::format(
        R"({{"phase": "{}", "containerStatuses": [{{"name": "main", "state": {}}}],
             "initContainerStatuses": [
               {{"name": "proxy", "state": {{"terminated": {{"reason": "Error", "exitCode": 1}}}}}}]}})",
        phase, main));
  };
  EXPECT_EQ(with_failed_proxy("Pending", R"({"waiting": {}})").phase, PodState::kPending);
  EXPECT_EQ(with_failed_proxy("Failed", R"({"terminated": {"exitCode": 0}})").phase,
            PodState::kDone);
  EXPECT_EQ(with_failed_proxy("Failed", R"({"waiting": {}})"),
            (PodState{PodState::kFailed, "has failed in the injected container proxy: Error"}));
}

TEST(ProcessChain, ReadsTheSameInAShell) {
  const ProcessChain chain{{{"printf", "[%s]", "", "it's $(a) *", "a!=b"}, {"tr", "a", "b"}}};
  EXPECT_EQ(*(ProcessChain{{{"sh", "-c", chain.ForShell()}}}.Run()), "[][it's $(b) *][b!=b]");
}

TEST(ProcessChain, CarriesMoreThanAPipeHolds) {
  const ProcessChain chain{.programs = {{"cat"}, {"tr", "a", "b"}},
                           .input = std::string(1 << 20, 'a')};
  EXPECT_EQ(*chain.Run(), std::string(1 << 20, 'b'));
}

TEST(ProcessChain, FailsWithAnyOfItsProgramsOrItsDeadline) {
  EXPECT_THAT((ProcessChain{{{"cat", "/absent"}, {"cat"}}}.Run()), FailsWith("/absent"));
  EXPECT_THAT((ProcessChain{{{"false"}}}.Run()), FailsWith("false exited with status 1"));
  EXPECT_THAT((ProcessChain{.programs = {{"sleep", "1000"}}, .timeout = 10ms}.Run()),
              FailsWith("not done within 10ms"));
}

TEST(Summary, KeepsItsFormat) {
  const std::vector<TrialResult> trials = {{7, Figures{{"loss", 1}}},
                                           {8, Figures{{"loss", 2}, {"server.f1", 0.5}}},
                                           {9, Figures{{"loss", 3}}},
                                           {10, Fail("interrupted")}};
  EXPECT_EQ(SummaryAsJson("sweep", trials), *File::ReadAll(FIXTURES "/summary-v1.json", 1 << 20));
}

}  // namespace
}  // namespace fedagg::experiment
