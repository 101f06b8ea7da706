#include "core/aggregate/aggregator.h"

#include <future>

#include "core/backend/cpu/cpu_backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

template <typename T>
std::vector<const std::byte*> RowsOf(const std::vector<T>& column) {
  std::vector<const std::byte*> rows;
  rows.reserve(column.size());
  for (const T& value : column) rows.push_back(reinterpret_cast<const std::byte*>(&value));
  return rows;
}

// Applies a rule to updates that have one value each.
template <typename T>
T Apply(const PipelineSpec& spec, DType dtype, const std::vector<T>& column, Values weights = {}) {
  weights.resize(column.size(), 1);
  const auto rows = RowsOf(column);
  T out{};
  const Batch batch{{{{dtype, rows, 1}, reinterpret_cast<std::byte*>(&out)}}, weights};
  const auto backend = MakeCpuBackend();
  EXPECT_THAT(PipelineRunner(*Pipeline::Make(spec), *backend).Propose(batch), IsOk());
  return out;
}

// Uses each value twice, because a robust rule needs at least three updates.
template <typename T>
T ApplyDoubled(const PipelineSpec& spec, DType dtype, const std::vector<T>& values,
               Values weights = {}) {
  std::vector<T> column = values;
  column.insert(column.end(), values.begin(), values.end());
  return Apply(spec, dtype, column, std::move(weights));
}

TEST(Integers, MeansAndMediansRoundToEven) {
  for (const PipelineSpec& spec : {PipelineSpec{"fedavg"}, PipelineSpec{"median"}}) {
    EXPECT_EQ(ApplyDoubled<int64_t>(spec, DType::kI64, {10, 20}), 15);
    EXPECT_EQ(ApplyDoubled<int32_t>(spec, DType::kI32, {100, 103}), 102);
    EXPECT_EQ(ApplyDoubled<int16_t>(spec, DType::kI16, {103, 102}), 102);
    EXPECT_EQ(ApplyDoubled<int8_t>(spec, DType::kI8, {-128, -125}), -126);
    EXPECT_EQ(ApplyDoubled<int8_t>(spec, DType::kI8, {-128, 127}), 0);
    EXPECT_EQ(ApplyDoubled<uint8_t>(spec, DType::kU8, {255, 254}), 254);
    EXPECT_EQ(ApplyDoubled<uint16_t>(spec, DType::kU16, {65535, 65533}), 65534);
    EXPECT_EQ(ApplyDoubled<uint32_t>(spec, DType::kU32, {UINT32_MAX, 1}), 1U << 31);
    EXPECT_EQ(ApplyDoubled<uint8_t>(spec, DType::kBool, {1, 0, 1}), 1);
    EXPECT_EQ(ApplyDoubled<uint8_t>(spec, DType::kBool, {1, 0}), 0);
  }
}

TEST(Integers, ValuesBeyondADoubleStayExact) {
  for (const PipelineSpec& spec : {PipelineSpec{"fedavg"}, PipelineSpec{"median"}}) {
    EXPECT_EQ(ApplyDoubled<uint64_t>(spec, DType::kU64, {UINT64_MAX, UINT64_MAX}, {3, 7, 3, 7}),
              UINT64_MAX);
    EXPECT_EQ(ApplyDoubled<int64_t>(spec, DType::kI64, {INT64_MAX - 2, INT64_MAX}), INT64_MAX - 1);
  }
}

TEST(Rules, FedAvgWeighsFloatsAndIntegersAlike) {
  EXPECT_EQ(Apply<float>({}, DType::kF32, {99, 10, 20}, {0, 1, 3}), 17.5);
  EXPECT_EQ(Apply<int32_t>({}, DType::kI32, {99, 10, 50}, {0, 1, 3}), 40);
  EXPECT_EQ(Apply<float>({}, DType::kF32, {10, 20}, {1e308, 1e308}), 15);
  EXPECT_EQ(Apply<int32_t>({}, DType::kI32, {10, 20}, {1e308, 1e308}), 15);
}

TEST(Rules, MultiKrumTakesItsOptions) {
  const std::vector<float> points = {0, 1, 2, 6, 50};
  const Values weights = {1, 3, 1, 1, 1};
  EXPECT_EQ(Apply({"multi-krum", 1}, DType::kF32, points, weights), 2.25);
  ScalarMap options = {{"keep", int64_t{2}}};
  EXPECT_EQ(Apply({"multi-krum", 1, options}, DType::kF32, points, weights), 0.5);
  options["weighted"] = true;
  EXPECT_EQ(Apply({"multi-krum", 1, options}, DType::kF32, points, weights), 0.75);
}

class Rounds : public testing::TestWithParam<const char*> {
 protected:
  void Add(const std::string& client, double value, double weight = 1) {
    const auto slot = *store->ReserveUpload();
    std::ranges::copy(Encode(DType::kF32, {value}), slot->tensor(0).begin());
    std::ranges::copy(Encode(DType::kI64, {value}), slot->tensor(1).begin());
    aggregator->Add(client, weight, *Seal(slot));
  }

  Values Finish() {
    const SealedModel model = aggregator->Finish()->model;
    return {ValuesOf(*model, 0).front(), ValuesOf(*model, 1).front()};
  }

  Pipeline pipeline = *Pipeline::Make({GetParam()});
  std::unique_ptr<Backend> backend = MakeCpuBackend();
  std::shared_ptr<UpdateStore> store =
      UpdateStore::Make(*Schema::Make({{"0", {DType::kF32, {}}}, {"1", {DType::kI64, {}}}}));
  SealedModel global = MakeModel({{{DType::kF32, {}}, {0}}, {{DType::kI64, {}}, {0}}});
  std::unique_ptr<Aggregator> aggregator = *Aggregator::Make(pipeline, *backend, global, {}, store);
};

INSTANTIATE_TEST_SUITE_P(Aggregator, Rounds, testing::Values("fedavg", "median"));

TEST_P(Rounds, LeaveNothingBehindHoweverTheyEnd) {
  Add("a", 1000);
  aggregator->Discard();
  EXPECT_FALSE(aggregator->Finish().ok());
  for (const double value : {10, 30}) {
    Add("a", value);
    Add("b", value + 10);
    Add("c", value + 5);
    EXPECT_EQ(store->uploads_held(), pipeline.streams ? 0 : 3);
    EXPECT_THAT(Finish(), ElementsAre(value + 5, value + 5));
    EXPECT_EQ(store->uploads_held(), 0);
  }
}

TEST(UpdateStore, AFullBacklogHoldsUpUploadsButNotResults) {
  const auto store = UpdateStore::Make(*Schema::Make({{"0", {DType::kF32, {100}}}}),
                                       {.upload_bytes = 600, .wait_timeout = 1h});
  auto first = *store->ReserveUpload();
  const Model* const memory = first.get();
  auto second = std::async(std::launch::async, [&] { return *store->ReserveUpload(); });
  const auto result = *store->ReserveResult();
  EXPECT_EQ(second.wait_for(50ms), std::future_status::timeout);
  first.reset();
  EXPECT_EQ(second.get().get(), memory);
}

// Takes the store's only slot, and expects a second upload to wait until that slot is freed.
void ExpectUploadWaitsForTheOnlySlot(UpdateStore& store, TimePoint waiting_since) {
  auto slot = *store.ReserveUpload();
  auto waiting =
      std::async(std::launch::async, [&] { return *store.ReserveUpload(waiting_since); });
  EXPECT_EQ(waiting.wait_for(50ms), std::future_status::timeout);
  slot.reset();
  slot = waiting.get();
}

TEST(UpdateStore, SpillsNothingWhileTheQueueMovesFast) {
  // The clock counts from the machine's start, so `long_ago` is before its zero on every machine.
  constexpr std::chrono::years kWait(10);
  const TemporaryFolder folder;
  const auto schema = *Schema::Make({{"w", {DType::kF32, {4}}}});
  const auto store = UpdateStore::Make(schema, {.upload_bytes = schema->byte_size(),
                                                .wait_timeout = kWait,
                                                .spill_folder = folder.path(),
                                                .fast_upload = 1h});
  const TimePoint long_ago = Clock::now() - 2 * kWait;
  auto slot = *store->ReserveUpload();
  const auto spilled = *store->ReserveUpload(long_ago);
  EXPECT_EQ(store->uploads_spilled(), 1);

  slot.reset();
  ExpectUploadWaitsForTheOnlySlot(*store, long_ago);
  EXPECT_EQ(store->uploads_spilled(), 1);
}

TEST(UpdateStore, AnUploadDoesNotWaitWhileAllUploadsAreSlow) {
  const TemporaryFolder folder;
  const auto schema = *Schema::Make({{"w", {DType::kF32, {4}}}});
  const auto store = UpdateStore::Make(schema, {.upload_bytes = schema->byte_size(),
                                                .wait_timeout = 1s,
                                                .spill_folder = folder.path(),
                                                .fast_upload = 1s});
  const TimePoint later = Clock::now() + 1min;  // A wait that begins then does not time out.
  auto slot = *store->ReserveUpload();
  std::this_thread::sleep_for(1s);
  slot.reset();
  slot = *store->ReserveUpload();
  const auto spilled = *store->ReserveUpload(later);
  EXPECT_LT(Clock::now(), later);
  EXPECT_EQ(store->uploads_spilled(), 1);

  slot.reset();
  store->ReserveUpload()->reset();  // After one fast upload, uploads wait again.
  ExpectUploadWaitsForTheOnlySlot(*store, later);
  EXPECT_EQ(store->uploads_spilled(), 1);
}

// Only updates of several megabytes are added in pairs.
TEST(Aggregator, AddingInPairsChangesNoBitAndHoldsOnlyASpareSlot) {
  constexpr size_t kColumns = 600'001;
  Random random(4);
  const Matrix rows = RandomMatrix(DType::kF32, 3, kColumns, random);
  const auto model_of = [&](size_t i) {
    return MakeModel(
        {{{DType::kF32, {kColumns}}, rows[i]}, {{DType::kI64, {}}, {10 * static_cast<double>(i)}}});
  };
  const auto backend = MakeCpuBackend();
  const auto mean_with = [&](size_t slots) {
    const SealedModel global = model_of(0);
    const auto store = UpdateStore::Make(global->shared_schema(),
                                         {.upload_bytes = slots * global->schema().byte_size()});
    const auto aggregator = *Aggregator::Make(*Pipeline::Make({}), *backend, global, {}, store);
    aggregator->Add("discarded", 5, model_of(1));
    aggregator->Discard();
    for (size_t i = 0; i < rows.size(); ++i) {
      const SealedModel update = model_of(i);
      aggregator->Add(std::to_string(i), static_cast<double>(1 + 2 * i), update);
      EXPECT_EQ(update.use_count() > 1, slots > 1 && i % 2 == 0) << i;
    }
    const SealedModel mean = aggregator->Finish()->model;
    EXPECT_THAT(ValuesOf(*mean, 1), ElementsAre(14));
    return ValuesOf(*mean, 0);
  };
  const Values in_pairs = mean_with(2);
  EXPECT_TRUE(in_pairs == mean_with(1));
  EXPECT_NEAR(in_pairs.back(), (rows[0].back() + 3 * rows[1].back() + 5 * rows[2].back()) / 9,
              1e-6);
}

TEST(UpdateStore, SpillsWhatHasWaitedLongEnoughAndLeavesNoFile) {
  const TemporaryFolder folder;
  const auto schema = *Schema::Make({{"0", {DType::kF32, {100'000}}}});
  const auto store = UpdateStore::Make(schema, {schema->byte_size(), 1ms, folder.path()});
  const auto first = *store->ReserveUpload();
  auto second = *store->ReserveUpload();
  EXPECT_EQ(std::pair(store->uploads_held(), store->uploads_spilled()), std::pair(1UL, 1UL));
  std::ranges::fill(second->values<float>(0), 3.0F);
  store->Evict();
  EXPECT_EQ(ValuesOf(*second, 0), Values(100'000, 3));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  second.reset();
  EXPECT_EQ(store->uploads_spilled(), 0);
  EXPECT_THAT(UpdateStore::Make(schema, {0, 0s, folder.path() / "absent"})->ReserveUpload(),
              FailsWith("cannot spill"));
}

}  // namespace
}  // namespace fedagg
