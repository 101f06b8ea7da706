#include "server/store/run_folder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <set>

#include "core/tensor/digest.h"
#include "server/observe/report.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

using testing::ElementsAre;
using testing::Key;

const RunMetadata kMetadata{.rule = "multi-krum",
                            .backend = "cpu",
                            .rounds = 10,
                            .seed = 7,
                            .backend_reason = "chosen with --backend",
                            .figure = "loss"};

RoundRecord GoodRound() {
  return {
      .round = 1,
      .attempt = 1,
      .selected = {"a", "b", "c"},
      .selection = {.policy = "speed",
                    .chosen = {{"a", {"expected to be fast", "small", 0.5}},
                               {"b", {"to be timed", "", 4}},
                               {"c", {.reason = "rarely heard", .reserved = true}}},
                    .passed_over = {{"busy", {"d"}}}},
      .fit = {.accepted = {{"a", {10, {}, {{"note", std::string("x\n")}}, 0.5}},
                           {"b", {30, {}, {{"raw", Blob{"\xff\1"}}, {"lost", double{NAN}}}, 1}}},
              .rejected = {{"c", "tensor 0: element 0 is NaN"}}},
      .rule = {.kept = {"b"}, .scores = {{"a", INFINITY}, {"b", 2.5}}},
      .evaluation = {.accepted = {{"a", {10, 0.25, {{"accuracy", 0.5}}, 0.125}}},
                     .rejected = {{"b", "the loss is NaN"}},
                     .loss = 0.25,
                     .metrics = {{"accuracy", 0.5}}},
      .late = {"d"},
      .seconds = {.wait = 0, .fit = 1, .aggregate = 0.25, .save = 0.125, .evaluate = 0.125},
      .timeline = {{"a", TaskKind::kFit, 0, 0.375, 0.125, TaskEnd::kAccepted},
                   {"b", TaskKind::kFit, 0, 0.75, 0.25, TaskEnd::kAccepted},
                   {"c", TaskKind::kFit, 0, 0.5, 0, TaskEnd::kInvalid},
                   {"a", TaskKind::kEvaluate, 1.375, 0.125, 0, TaskEnd::kAccepted},
                   {"b", TaskKind::kEvaluate, 1.375, 0.125, 0, TaskEnd::kInvalid}},
      .best = Best{1, 0.25}};
}

FleetRecord SomeFleet() {
  const ScalarMap properties = {{"name", std::string("a")},
                                {"gpu_name", std::string("Orin\x1b[2J")},
                                {"vram_free_bytes", int64_t{8} << 30},
                                {"vram_shared", true},
                                {"cpu_cores", int64_t{12}}};
  return {"a",
          {{"a", {properties, "", 2, 1, 1, 0, 0, {1, 1, 1, 0, 0.5, 10}}},
           {"unnamed-2", {{}, "did not answer", 1}}}};
}

SealedModel ModelOf(double value) { return MakeModel({{{DType::kF32, {2}}, {value, 1}, "w"}}); }

// Commits and records a round as a run does. The model of round `best` is the best so far.
void CommitRound(RunFolder& folder, uint64_t round, uint64_t best = 1) {
  const SealedModel model = ModelOf(static_cast<double>(round));
  ASSERT_EQ(*folder.Commit(*model, nullptr, {.round = round}, {}), Digest(*model));
  ASSERT_THAT(folder.Publish(), IsOk());
  if (round == 0) return;
  const CoordinatorState run_state{.round = round, .early_stopping = {Best{best, 0.5}, 0.5}};
  ASSERT_THAT(folder.SaveRound({.round = round, .attempt = 1}, run_state, kMetadata), IsOk());
}

std::set<std::string> FilesIn(const std::filesystem::path& folder) {
  std::set<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(folder))
    names.insert(file.path().filename());
  return names;
}

// Users' scripts read these files. A change here needs a new format version.
TEST(RunFolder, WritesFormatVersionOne) {
  const TemporaryFolder parent;
  auto folder = RunFolder::Open(parent.path() / "new" / "run");
  CommitRound(*folder, 0);
  ASSERT_THAT(folder->SaveRound(GoodRound(), {}, kMetadata), IsOk());
  ASSERT_THAT(
      folder->SaveRound({.round = 2, .attempt = 1, .failure = "no \xff quorum"}, {}, kMetadata),
      IsOk());
  ASSERT_THAT(folder->SaveFleet(SomeFleet(), kMetadata), IsOk());
  ASSERT_THAT(folder->SaveEvaluation({1, GoodRound().evaluation, ServerEvaluation{{{"f1", 0.5}}}}),
              IsOk());
  ASSERT_THAT(
      folder->SaveSummary({RunState::kStopped, "stopped by SIGTERM", 10, "multi-krum with f=1", 1}),
      IsOk());
  for (const std::string name : {"rounds.jsonl", "clients.json", "evaluations.jsonl", "run.json"}) {
    EXPECT_EQ(Contents(folder->path() / name), Contents(FIXTURES "/run-v1/" + name));
  }
}

TEST(RunFolder, ACheckpointKeepsWhatSelectionHasLearned) {
  Manifest manifest{
      .run_state = {
          .round = 1, .unevaluated = GoodRound(), .fleet = SomeFleet(), .fair_credit = -0.1}};
  manifest.run_state.fleet.clients.insert({{"b", {}}, {"c", {}}});
  manifest.run_state.fleet.clients.at("a").stats.examples = 7;  // Asynchronous rounds keep this.
  const auto parsed = ParseManifest(ToJson(manifest));
  ASSERT_THAT(parsed, IsOk());
  const CoordinatorState& run_state = (*parsed)->run_state;
  EXPECT_EQ(run_state.fair_credit, -0.1);
  EXPECT_THAT(run_state.fleet.clients.at("a").stats, testing::FieldsAre(1, 1, 1, 0, 0.5, 10, 7));
  EXPECT_TRUE(run_state.unevaluated->selection.chosen.at("c").reserved);
  EXPECT_EQ(ToJson(**parsed), ToJson(manifest));
}

TEST(RunFolder, IsNeverSharedOrOverwritten) {
  const TemporaryFolder path;
  {
    const auto first = RunFolder::Open(path.path());
    EXPECT_THAT(RunFolder::Open(path.path()), FailsWith("in use by another process"));
  }
  EXPECT_THAT(RunFolder::Open(path.path())->Load(), IsOk());
  path.Write("model.safetensors", "someone's model");
  EXPECT_THAT(RunFolder::Open(path.path())->Load(), FailsWith("already holds model.safetensors"));
  EXPECT_THAT(RunFolder::Open(path.path() / "model.safetensors"), FailsWith("cannot create"));
}

TEST(RunFolder, KeepsTheLastFewCheckpointsAndTheBestModel) {
  const TemporaryFolder path;
  RunFolder folder = *RunFolder::Open(path.path(), 2);
  for (uint64_t round = 0; round <= 5; ++round) CommitRound(folder, round);
  EXPECT_THAT(
      FilesIn(path.path() / "checkpoints"),
      testing::ElementsAre("000001.model.safetensors", "000004.json", "000004.model.safetensors",
                           "000005.json", "000005.model.safetensors"));
  EXPECT_EQ(Contents(path.path() / "best.safetensors"),
            Contents(CheckpointModelPath(folder.path(), 1)));
  EXPECT_EQ(Contents(path.path() / "model.safetensors"),
            Contents(CheckpointModelPath(folder.path(), 5)));
}

TEST(RunFolder, ADamagedCheckpointIsKeptAndTheOneBeforeIsUsed) {
  using Damage = void (*)(std::string&);
  for (const char* name : {"checkpoints/000002.json", "checkpoints/000002.model.safetensors"}) {
    for (const Damage damage : {+[](std::string& text) { text.resize(text.size() / 2); },
                                +[](std::string& text) { text.clear(); },
                                +[](std::string& text) { text[text.size() - 2] ^= 1; }}) {
      const TemporaryFolder path;
      RunFolder folder = *RunFolder::Open(path.path());
      for (uint64_t round = 0; round <= 2; ++round) CommitRound(folder, round);
      std::string text = Contents(path.path() / name);
      damage(text);
      path.Write(name, text);

      const Checkpoint older = **folder.Load();
      EXPECT_EQ(ValuesOf(*older.model, 0), (Values{1, 1}));
      ASSERT_THAT(folder.Resume(older.manifest, kMetadata), IsOk());
      EXPECT_EQ(Contents(path.path() / "model.safetensors"),
                Contents(CheckpointModelPath(folder.path(), 1)));
      EXPECT_EQ(std::ranges::count(Contents(path.path() / "rounds.jsonl"), '\n'), 1);
      EXPECT_THAT(Contents(path.path() / "rounds.undone.jsonl"), testing::HasSubstr("\"round\":2"));
      EXPECT_EQ(Contents(path.path() / (name + std::string(".damaged"))), text);
    }
  }
}

// Round N, for N = 1 and 2, retires the client "N" and the client "both", which has N joins.
void CommitWithRetirements(RunFolder& folder) {
  CommitRound(folder, 0);
  for (const uint64_t round : {1, 2}) {
    const SealedModel model = ModelOf(1);
    ASSERT_THAT(folder.Commit(*model, nullptr, {.round = round}, {}), IsOk());
    const CoordinatorState run_state{
        .round = round, .journal = {{"both", {.joins = round}}, {std::to_string(round), {}}}};
    ASSERT_THAT(folder.SaveRound({.round = round, .attempt = 1}, run_state, kMetadata), IsOk());
  }
}

TEST(RunFolder, RetiredClientsAreAsTheCheckpointInUseLeftThem) {
  const TemporaryFolder path;
  RunFolder folder = *RunFolder::Open(path.path());
  CommitWithRetirements(folder);
  const auto retired = [&] { return (**folder.Load()).manifest.run_state.journal; };
  EXPECT_THAT(retired(), ElementsAre(Key("1"), Key("2"), Key("both")));
  EXPECT_EQ(retired().at("both").joins, 2);

  path.Write("checkpoints/000002.json", "damaged");
  ASSERT_THAT(folder.Resume((**folder.Load()).manifest, kMetadata), IsOk());
  const CoordinatorState run_state{.round = 1, .journal = {{"3", {}}}};
  ASSERT_THAT(folder.SaveRound({.round = 2, .failure = "no quorum"}, run_state, kMetadata), IsOk());
  EXPECT_THAT(retired(), ElementsAre(Key("1"), Key("3"), Key("both")));
  EXPECT_EQ(retired().at("both").joins, 1);
}

TEST(RunFolder, ADamagedLineOfRetiredClientsCostsOnlyThatClient) {
  const TemporaryFolder path;
  RunFolder folder = *RunFolder::Open(path.path());
  CommitWithRetirements(folder);
  path.Write("checkpoints/retired.jsonl",
             Contents(path.path() / "checkpoints/retired.jsonl").replace(0, 1, "?"));
  EXPECT_THAT((**folder.Load()).manifest.run_state.journal, ElementsAre(Key("2"), Key("both")));
}

TEST(RunFolder, ResumingReplacesTheHardLinksOfRelease010) {
  const TemporaryFolder path;
  RunFolder folder = *RunFolder::Open(path.path());
  for (const uint64_t round : {0, 1}) CommitRound(folder, round);
  folder.Unlock();
  for (const char* name : {"model.safetensors", "best.safetensors"}) {
    ASSERT_THAT(File::ReplaceWithLink(path.path() / name, CheckpointModelPath(folder.path(), 1)),
                IsOk());
  }
  ASSERT_EQ(std::filesystem::hard_link_count(CheckpointModelPath(folder.path(), 1)), 3);
  RunFolder resumed = *RunFolder::Open(path.path());
  ASSERT_THAT(resumed.Resume((**resumed.Load()).manifest, kMetadata), IsOk());
  EXPECT_EQ(std::filesystem::hard_link_count(CheckpointModelPath(folder.path(), 1)), 1);
}

TEST(RunFolder, ALaterFormatIsRefusedNotSkipped) {
  const TemporaryFolder path;
  RunFolder folder = *RunFolder::Open(path.path());
  CommitRound(folder, 0);
  path.Write("checkpoints/000001.json", R"({"version": 3})");
  EXPECT_THAT(folder.Load(), FailsWith("a newer fedagg wrote"));
}

TEST(Manifest, KeepsAllOfARunsProgress) {
  RoundRecord record = GoodRound();
  record.selected = {"a"};
  FleetRecord fleet = SomeFleet();
  fleet.clients["b"] = {};
  const Manifest manifest{{{"rule", "krum"}},
                          UINT64_MAX,
                          UINT64_MAX - 1,
                          3,
                          4,
                          {1, 2, record, {Best{1, 0.1}, 0.2, 3}, 5, {"a", "b"}, fleet}};
  const Manifest read = **ParseManifest(ToJson(manifest));
  EXPECT_EQ(ToJson(read), ToJson(manifest));
  EXPECT_EQ(read.seed, UINT64_MAX);
  EXPECT_EQ(read.run_state.fleet.clients.at("a").properties,
            SomeFleet().clients.at("a").properties);
}

// Users keep these files. A change here needs a new format version, and a migration.
TEST(Manifest, WritesFormatVersionTwo) {
  const std::string text = Contents(FIXTURES "/checkpoint-v2/checkpoints/000002.json");
  const auto manifest = ParseManifest(text);
  ASSERT_THAT(manifest, IsOk());
  ASSERT_TRUE((*manifest)->run_state.unevaluated);
  EXPECT_EQ(ToJson(**manifest), text);
}

TEST(Manifest, VersionOneIsMigratedWithItsUnevaluatedRound) {
  const auto manifest = ParseManifest(Contents(FIXTURES "/checkpoint-v1/checkpoints/000002.json"));
  ASSERT_THAT(manifest, IsOk());
  EXPECT_EQ((*manifest)->buffers, std::nullopt);
  const RoundRecord& record = *(*manifest)->run_state.unevaluated;
  EXPECT_EQ(record.round, 2);
  EXPECT_THAT(record.fit.accepted, ElementsAre(Key("n0"), Key("n1")));
  EXPECT_EQ(record.fit.accepted.at("n1").examples, 2);
  EXPECT_THAT(record.rule.scores, ElementsAre(Key("n0"), Key("n1")));
  EXPECT_THAT(record.selection.chosen, ElementsAre(Key("n0"), Key("n1")));
  EXPECT_EQ(record.seconds.fit, 0.012874);
  EXPECT_EQ(record.timeline.size(), 2);
  EXPECT_EQ(ToJson(**ParseManifest(ToJson(**manifest))), ToJson(**manifest));
}

std::string Replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

TEST(Manifest, WrongValuesAreRefusedInEveryVersion) {
  for (const std::string version : {"v1", "v2"}) {
    const std::string text =
        Contents(FIXTURES "/checkpoint-" + version + "/checkpoints/000002.json");
    for (const auto& [from, to, cause] : std::vector<std::array<const char*, 3>>{
             {R"("records":1)", R"("records":-1)", "not a whole number"},
             {R"("records":1)", R"("records":1.5)", "not a whole number"},
             {R"("num_examples":1)", R"("num_examples":9223372036854775808)", "too large"},
             {R"("utility":)", R"("utility":-)", "negative"},
             {R"("task":"fit")", R"("task":"nap")", "unknown"},
             {R"("model_digest":")", R"("model_digest":"x)", "not hexadecimal"},
             {R"("members":[)", R"("members":["x",)", "a client is missing"},
             {R"("selected":[)", R"("selected":["x",)", "a client is missing"},
             {R"("bar":)", R"("bar":null,"x":)", "no bar"},
             {R"("timeline")", R"("x")", "'timeline' not found"},
             {R"("unevaluated":)", R"("unevaluated":1,"x":)", "number"}}) {
      EXPECT_THAT(ParseManifest(Replaced(text, from, to)), FailsWith(cause)) << version << to;
    }
  }
  const std::string text = Contents(FIXTURES "/checkpoint-v2/checkpoints/000002.json");
  EXPECT_THAT(ParseManifest(Replaced(text, R"("round":2)", R"("round":3)")),
              FailsWith("another round"));
  EXPECT_THAT(ParseManifest(Replaced(text, R"("second_name":")", R"("second_name":"../x)")),
              FailsWith("is a path"));
}

TEST(RoundRecord, EveryFieldIsReadBack) {
  RoundRecord record = GoodRound();
  record.fit.accepted.at("a").share = 0.25;
  record.fit.metrics = {{"step", -INFINITY}};
  record.evaluation.lists = {{"by_class", {0.5, NAN}}};
  record.server = ServerEvaluation{{{"count", UINT64_MAX}}, "it was stopped"};
  const std::string line = ToJson(record, kMetadata);
  const auto stored = ParseRound(line);
  ASSERT_THAT(stored, IsOk());
  EXPECT_EQ(ToJson(stored->record, stored->metadata), line);
  EXPECT_THAT(stored->record.late, ElementsAre("d"));
  EXPECT_EQ(stored->record.evaluation.accepted.at("a").loss, 0.25);
}

// The total is computed again from the rounded times, so its last digit may differ.
std::string WithoutTotal(std::string line) {
  const size_t start = line.find(R"("total")");
  return line.erase(start, line.find('}', start) - start);
}

TEST(RoundRecord, TheLinesOfRelease010AreReadWhole) {
  std::ifstream file(FIXTURES "/release-0.1.0/rounds.jsonl");
  size_t lines = 0;
  for (std::string line; std::getline(file, line); ++lines) {
    const auto stored = ParseRound(line);
    ASSERT_THAT(stored, IsOk());
    EXPECT_EQ(WithoutTotal(ToJson(stored->record, stored->metadata)), WithoutTotal(line + '\n'));
  }
  EXPECT_EQ(lines, 2);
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
  const TaskResults many{
      .metrics = {
          {"a_class_0", 0}, {"a_class_1", 1e-5}, {"a_class_2", 1}, {"accuracy", 1}, {"loss", 2}}};
  EXPECT_EQ(ProgressLine({.round = 1, .evaluation = many}, 1),
            "round 1/1  updates 0/0  a_class_0 0.0000  a_class_1 1.000e-05  accuracy 1.0000  "
            "metrics.loss 2.0000  +1 more  0.00s\n");
}

}  // namespace
}  // namespace fedagg
