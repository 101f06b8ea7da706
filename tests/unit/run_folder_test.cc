#include "server/runtime/run_folder.h"

#include <cmath>

#include "server/runtime/report.h"
#include "tests/support/matchers.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

const RunFacts kFacts{.rule = "multi-krum", .backend = "cpu", .rounds = 10, .seed = 7};

RoundRecord GoodRound() {
  return {
      .round = 1,
      .attempt = 1,
      .selected = {"a", "b", "c"},
      .fit = {.accepted = {{"a", {10, {}, {{"note", std::string("x\n")}}, 0.5}},
                           {"b", {30, {}, {{"raw", Blob{"\xff\1"}}, {"lost", double{NAN}}}, 1}}},
              .rejected = {{"c", "tensor 0: element 0 is NaN"}}},
      .rule = {.kept = {"b"}, .scores = {{"a", INFINITY}, {"b", 2.5}}},
      .evaluation = {.accepted = {{"a", {10, 0.25, {{"accuracy", 0.5}}, 0.125}}},
                     .rejected = {{"b", "the loss is NaN"}},
                     .loss = 0.25,
                     .metrics = {{"accuracy", 0.5}}},
      .late = {"d"},
      .seconds = {.wait = 0, .fit = 1, .aggregate = 0.25, .save = 0.125, .evaluate = 0.125}};
}

FleetRecord SomeFleet() {
  const ScalarMap properties = {{"name", std::string("a")},
                                {"gpu_name", std::string("Orin\x1b[2J")},
                                {"vram_free_bytes", int64_t{8} << 30},
                                {"vram_shared", true},
                                {"cpu_cores", int64_t{12}}};
  return {"a", {{"a", {properties, "", 2, 1, 1, 0, 0}}, {"unnamed-2", {{}, "did not answer", 1}}}};
}

// Users' scripts read these files. A change here needs a new format version.
TEST(RunFolder, WritesFormatVersionOne) {
  const TemporaryFolder parent;
  const auto folder = RunFolder::Create(parent.path() / "new" / "run");
  ASSERT_THAT(folder->SaveRound(GoodRound(), kFacts), IsOk());
  ASSERT_THAT(folder->SaveRound({.round = 2, .attempt = 1, .failure = "no \xff quorum"}, kFacts),
              IsOk());
  ASSERT_THAT(folder->SaveFleet(SomeFleet(), kFacts), IsOk());
  for (const std::string name : {"rounds.jsonl", "clients.json"}) {
    EXPECT_EQ(Contents(folder->path() / name), Contents(FIXTURES "/run-v1/" + name));
  }
}

TEST(RunFolder, IsNeverSharedOrOverwritten) {
  const TemporaryFolder path;
  {
    const auto first = RunFolder::Create(path.path());
    EXPECT_THAT(RunFolder::Create(path.path()), FailsWith("in use by another process"));
  }
  EXPECT_THAT(RunFolder::Create(path.path()), IsOk());
  path.Write("model.safetensors", "someone's model");
  EXPECT_THAT(RunFolder::Create(path.path()), FailsWith("already holds model.safetensors"));
  EXPECT_THAT(RunFolder::Create(path.path() / "model.safetensors"), FailsWith("cannot create"));
}

TEST(Report, TheFleetTableLinesUpAndEscapes) {
  const FleetRecord fleet = SomeFleet();
  const std::vector<std::pair<std::string, ClientRecord>> clients(fleet.clients.begin(),
                                                                  fleet.clients.end());
  EXPECT_EQ(FleetTable(clients),
            "CLIENT     GPU            VRAM FREE  CPU  CORES  MHZ  RAM\n"
            "a          Orin\\u001b[2J  8 GiB      -    12     -    -\n"
            "unnamed-2  -              -          -    -      -    -    did not answer\n");
}

TEST(Report, EachAttemptIsOneLine) {
  EXPECT_EQ(ProgressLine(GoodRound(), 10),
            "round  1/10  updates 2/3  kept 1  loss 0.2500  accuracy 0.5000  1.50s\n");
  EXPECT_EQ(ProgressLine({.round = 2, .failure = "a\nb"}, 3), "round 2/3  failed: a\\nb\n");
  const Tally many{
      .metrics = {
          {"a_class_0", 0}, {"a_class_1", 1e-5}, {"a_class_2", 1}, {"accuracy", 1}, {"loss", 2}}};
  EXPECT_EQ(ProgressLine({.round = 1, .evaluation = many}, 1),
            "round 1/1  updates 0/0  a_class_0 0.0000  a_class_1 1.000e-05  accuracy 1.0000  "
            "metrics.loss 2.0000  +1 more  0.00s\n");
}

}  // namespace
}  // namespace fedagg
