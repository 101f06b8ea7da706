#include "server/aggregation/memory_plan.h"

#include <algorithm>

#include "core/text/units.h"

namespace fedagg {
namespace {

// When updates stream, receiving them faster than they are added to the sum only costs memory. So
// they may wait in this much memory, or in the memory of one update if that is larger.
constexpr size_t kStreamingBacklogBytes = size_t{96} << 20;
// An upload waits for memory as long as the uploads before it move at least at this rate, which is
// about what spilling achieves. Behind a slower upload, it waits for the time that an upload takes
// at this rate, but at least for kMinStreamingTimeout.
constexpr double kSpillBytesPerSecond = 250e6;
constexpr Duration kMinStreamingTimeout = std::chrono::seconds(2);
// A kept part of up to this size is no larger than what the client's connection takes anyway.
constexpr size_t kSmallKeptBytes = size_t{1} << 20;

size_t BytesOfStreamingSum(const Schema& schema) {
  size_t bytes = 0;
  for (const auto& [dtype, offset, columns] : schema.segments()) {
    if (IsFloat(dtype)) bytes += columns * sizeof(double);
  }
  return bytes;
}

// A masked step has four bytes for each value.
size_t BytesOfMaskedStep(const Schema& schema) {
  size_t values = 2;
  for (const Segment& segment : schema.segments()) values += segment.columns;
  return RoundUp(values * sizeof(uint32_t), Buffer::kAlignment);
}

// The memory for the global model, the next model, the pipeline's state and any streaming sum.
size_t BytesBesidesUpdates(const Pipeline& pipeline, const Schema& schema, bool streams) {
  size_t bytes = (pipeline.rule.uses_last_step ? 4 : 2) * schema.byte_size();
  if (streams) bytes += BytesOfStreamingSum(schema);
  for (const auto& [dtype, offset, columns] : schema.segments()) {
    if (!IsFloat(dtype) || !pipeline.optimizer) continue;
    const size_t copies = pipeline.optimizer->settings.kind == StepKind::kMomentum ? 2 : 4;
    bytes += copies * columns * SizeOf(RealOf(dtype));
  }
  return bytes;
}

// The memory for the forms in which clients get the global model and the next model. The copy of a
// codec is as large as the whole model, and its patches add up to the part that is not frozen.
size_t BytesOfPublishedModels(const AggregationSetup& setup, size_t trained_bytes,
                              size_t frozen_bytes) {
  const size_t whole_bytes = trained_bytes + frozen_bytes;
  const size_t with_frozen = frozen_bytes > 0 ? 2 * trained_bytes : 0;
  const size_t exact = frozen_bytes > 0 ? 2 * whole_bytes + with_frozen : 0;
  return exact + setup.codecs.size() * (2 * whole_bytes + trained_bytes + with_frozen);
}

// The machine's limit, unless the user has given a budget.
const MemoryLimit* LimitOf(const AggregationSetup& setup) {
  return setup.budget && setup.budget->limit ? &*setup.budget->limit : nullptr;
}

// The most memory that a streaming mean with transforms keeps until a round ends. If the part kept
// of each update is large, this allows for clients that join later.
size_t BytesKeptByRound(const AggregationSetup& setup, size_t kept_bytes) {
  return kept_bytes * (kept_bytes <= kSmallKeptBytes ? setup.expected_updates : setup.max_updates);
}

// Whether a mean with transforms should stream. It keeps `kept_bytes` of each update until the
// round ends, and can spill neither them nor its sum to disk. Holding whole updates is the better
// choice where it costs little more, or where only spilling makes the round fit.
bool ShouldStreamTransforms(const AggregationSetup& setup, const Pipeline& pipeline,
                            const Schema& schema, size_t kept_bytes) {
  if (setup.deterministic) return false;  // The updates must be held anyway, to fix their order.
  if (kept_bytes > schema.byte_size() / 4) return false;
  if (!setup.budget) return true;
  const size_t budget = setup.budget->total;
  const size_t kept_by_round = BytesKeptByRound(setup, kept_bytes);
  if (LimitOf(setup) == nullptr) {
    return kept_by_round <= budget / 4 && BytesOfStreamingSum(schema) <= budget;
  }
  return BytesBesidesUpdates(pipeline, schema, true) + kept_by_round <= budget;
}

Paging PagingFor(const AggregationSetup& setup) {
  Paging paging{.always = setup.deterministic};
  // The default budget differs between machines. It must not change the window, because the last
  // bits of a sum depend on the window.
  if (setup.budget && !setup.budget->limit) {
    paging.window_bytes = std::min(paging.window_bytes, setup.budget->paging_window());
  }
  return paging;
}

// In asynchronous rounds, the versions of the model that clients were sent get as much as updates.
// Under secure aggregation, the sums of the groups do.
size_t BytesForUpdates(const AggregationSetup& setup, size_t update_bytes, size_t other_bytes) {
  const size_t bytes =
      setup.budget->bytes_for_updates(other_bytes, update_bytes, setup.expected_updates);
  return setup.is_asynchronous || setup.is_secure ? bytes / 2 : bytes;
}

void LetUploadsWait(StoreLimits& limits) {
  limits.fast_upload = std::chrono::duration_cast<Duration>(std::chrono::duration<double>(
      static_cast<double>(limits.upload_bytes) / kSpillBytesPerSecond));
  limits.wait_timeout = std::max(kMinStreamingTimeout, limits.fast_upload);
}

StoreLimits StoreLimitsFor(const AggregationSetup& setup, const Pipeline& pipeline,
                           size_t update_bytes, size_t other_bytes, bool streams) {
  StoreLimits limits{.spill_folder = setup.spill_folder, .on_out_of_space = setup.on_out_of_space};
  if (streams && !setup.arrive_together) {
    // A transform reads an update several times, so the next update should arrive meanwhile.
    const size_t min_updates = pipeline.IsPlainMean() ? 1 : 2;
    limits.upload_bytes = std::max(kStreamingBacklogBytes, min_updates * update_bytes);
  }
  if (setup.budget) {
    size_t allowed = BytesForUpdates(setup, update_bytes, other_bytes);
    // The default budget has already counted the next model. That model reuses the memory of the
    // last update, so one streaming update always fits.
    if (setup.budget->limit && streams) allowed = std::max(allowed, update_bytes);
    limits.upload_bytes = std::min(limits.upload_bytes, allowed);
  }
  if (streams && !setup.deterministic) LetUploadsWait(limits);
  return limits;
}

// Masked steps are added as they arrive, whatever the rule is. The memory for one step and one sum
// is among `other_bytes`.
void PlanMaskedSteps(const AggregationSetup& setup, size_t step_bytes, size_t other_bytes,
                     MemoryPlan& plan) {
  StoreLimits limits{.spill_folder = setup.spill_folder, .on_out_of_space = setup.on_out_of_space};
  if (setup.budget) {
    const size_t always = LimitOf(setup) != nullptr ? step_bytes : 0;
    limits.upload_bytes = std::max(BytesForUpdates(setup, step_bytes, other_bytes) / 2, always);
  }
  plan.masked_sums = limits;
  limits.upload_bytes = std::min(limits.upload_bytes, std::max(kStreamingBacklogBytes, step_bytes));
  LetUploadsWait(limits);
  plan.masked_steps = limits;
}

}  // namespace

Result<MemoryPlan> PlanMemory(const AggregationSetup& setup, const Pipeline& pipeline,
                              const Schema& schema, const std::vector<bool>& buffers,
                              size_t frozen_bytes) {
  bool streams = pipeline.streams;
  size_t kept_by_round = 0;
  if (streams && !pipeline.IsPlainMean()) {
    const size_t kept_bytes = BytesKeptByTransformedMean(SplitByRole(schema, buffers));
    streams = ShouldStreamTransforms(setup, pipeline, schema, kept_bytes);
    if (streams) kept_by_round = BytesKeptByRound(setup, kept_bytes);
  }

  const size_t other_bytes =
      BytesBesidesUpdates(pipeline, schema, streams) + kept_by_round +
      BytesOfPublishedModels(setup, schema.byte_size(), frozen_bytes) +
      (setup.is_secure ? 2 * BytesOfMaskedStep(schema) : 0) +
      (setup.is_asynchronous ? schema.byte_size() : 0);  // The aggregate before it is scaled.
  if (const MemoryLimit* limit = LimitOf(setup); limit != nullptr) {
    const size_t program_bytes = limit->bytes - limit->usable_bytes;
    if (const size_t needed = program_bytes + other_bytes; needed > limit->bytes) {
      return Fail(
          "out of memory: with a model of {}, {} needs {} before any update, which is over {}; "
          "allow more, or give --memory-budget to try anyway",
          FormatSize(schema.byte_size() + frozen_bytes), pipeline.DescribeWithOptimizer(),
          FormatSize(needed), limit->Describe());
    }
  }
  const bool limits_versions = setup.is_asynchronous && setup.budget;
  MemoryPlan plan{
      streams, StoreLimitsFor(setup, pipeline, schema.byte_size(), other_bytes, streams),
      PagingFor(setup),
      limits_versions ? BytesForUpdates(setup, schema.byte_size(), other_bytes) : SIZE_MAX};
  if (setup.is_secure) PlanMaskedSteps(setup, BytesOfMaskedStep(schema), other_bytes, plan);
  return plan;
}

}  // namespace fedagg
