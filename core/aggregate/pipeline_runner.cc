#include "core/aggregate/pipeline_runner.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/aggregate/integers.h"
#include "core/tensor/values.h"
#include "core/update/convert.h"

namespace fedagg {
namespace {

constexpr std::string_view kFirstMoment = "first_moment";
constexpr std::string_view kSecondMoment = "second_moment";

// Half the gap between the two largest values of a float dtype. Adding less cannot overflow.
double HeadroomOf(DType dtype) {
  if (dtype == DType::kF16) return 0x1p4;
  if (dtype == DType::kBF16) return 0x1p119;
  return dtype == DType::kF32 ? 0x1p103 : 0x1p970;
}

// Values of 8 bits or fewer are the same in every update, and in the global model.
void CopyOpaque(const Block& block) {
  const std::byte* source = block.reference != nullptr ? block.reference : block.rows.data.front();
  std::copy_n(source, block.rows.columns, block.out);
}

// Calls aggregate(rows, out) for each part of each segment that the host can read at once.
template <typename RoundResult>
Status AggregateOnHost(Backend& backend, RowSegments segments, RoundResult aggregate) {
  for (const RowSegment& segment : segments) {
    FEDAGG_TRY(backend.ReadOnHost(segment.rows, [&](const Rows& part, size_t offset) {
      aggregate(part, segment.out + offset);
    }));
  }
  return {};
}

std::vector<Block> TrainedAmong(std::span<const Block> blocks) {
  std::vector<Block> trained;
  std::ranges::copy_if(blocks, std::back_inserter(trained), &Block::IsTrained);
  return trained;
}

Result<std::vector<double>> SquaredDistancesToOutput(Backend& backend, Batch batch) {
  for (Block& block : batch.blocks) block.reference = block.out;
  const Updates updates(backend, batch);
  return updates.SquaredDistancesTo(updates.reference());
}

}  // namespace

Status FillWithInitialState(const Pipeline& method, std::span<const StateTensor> rows) {
  for (const StateTensor& row : rows) {
    const double start =
        row.role == kSecondMoment ? method.optimizer->settings.initial_second_moment : 0;
    std::vector<std::byte> value(SizeOf(row.dtype));
    FEDAGG_TRY(ConvertFloats(DType::kF64, std::as_bytes(std::span(&start, 1)), row.dtype, value));
    for (size_t offset = 0; offset < row.values.size(); offset += value.size()) {
      std::ranges::copy(value, &row.values[offset]);
    }
  }
  return {};
}

Result<RuleScores> PipelineRunner::Propose(const Batch& batch) {
  FEDAGG_TRY(method_.CheckCount(batch.count()));
  Batch trained = batch;
  trained.blocks = TrainedAmong(batch.blocks);
  for (double& weight : trained.weights) weight = method_.Capped(weight);
  FEDAGG_TRY(Prepare(trained.blocks));

  FEDAGG_TRY(AggregateStatistics(batch.blocks, trained.weights));
  if (trained.blocks.empty()) return RuleScores{};
  RuleScores verdict = FEDAGG_TRY(AggregateTrained(trained));
  FEDAGG_TRY(Advance(trained.blocks));
  return verdict;
}

Status PipelineRunner::ProposeFromMean(std::span<const Block> blocks) {
  FEDAGG_CHECK(method_.IsLinear());
  for (const Block& block : blocks) {
    if (IsOpaque(block.rows.dtype)) CopyOpaque(block);
  }
  const std::vector<Block> trained = TrainedAmong(blocks);
  FEDAGG_TRY(Prepare(trained));
  return Advance(trained);
}

void PipelineRunner::Commit() {
  ++round_;
  for (Memory& memory : memory_) {
    if (memory.state) memory.state->Commit();
    std::ranges::reverse(memory.half_steps);
  }
}

Error PipelineRunner::Overflowed(const Error& fault) {
  if (!method_.optimizer) return Fail("the aggregate overflowed: {}", fault.message);
  const StepSettings& settings = method_.optimizer->settings;
  bool dropped = false;
  for (const StateTensor& row :
       settings.kind == StepKind::kMomentum ? Carried() : std::vector<StateTensor>()) {
    if (row.role != kFirstMoment) continue;
    Memory& memory = memory_[row.block];
    const size_t size = SizeOf(row.dtype);
    for (size_t i = 0; i < memory.columns; ++i) {
      const double push =
          settings.learning_rate * settings.beta_1 * LoadNumber(row.dtype, row.values, i);
      if (std::abs(push) < HeadroomOf(memory.dtype)) continue;
      std::ranges::fill(row.values.subspan(i * size, size), std::byte{0});
      moments_.reset();  // A device's copy is made again.
      dropped = true;
    }
  }
  return {fmt::format("the optimizer's step overflowed: {}{}", fault.message,
                      dropped ? "; the oversized momentum from an earlier round is dropped" : ""),
          dropped ? ErrorCode::kTryAgain : ErrorCode::kOther};
}

std::vector<StateTensor> PipelineRunner::Carried() {
  std::vector<StateTensor> rows;
  for (size_t i = 0; round_ > 1 && i < memory_.size(); ++i) {
    Memory& memory = memory_[i];
    const auto add = [&](std::string_view role, DType dtype, std::byte* start) {
      rows.push_back({role, i, dtype, {start, memory.columns * SizeOf(dtype)}});
    };
    if (memory.state) {
      const auto [first, second] = memory.state->Before(0);
      add(kFirstMoment, RealOf(memory.dtype), first);
      if (method_.optimizer->settings.kind != StepKind::kMomentum) {
        add(kSecondMoment, RealOf(memory.dtype), second);
      }
    }
    if (!memory.half_steps.empty()) {
      add("half_step", memory.dtype, memory.half_steps.front().bytes().data());
    }
  }
  return rows;
}

Status PipelineRunner::Resume(std::span<const Block> blocks, uint64_t rounds) {
  FEDAGG_CHECK(round_ == 1 && memory_.empty());
  FEDAGG_TRY(ReserveOnHost(blocks));
  round_ += rounds;
  for (Memory& memory : memory_) {
    if (memory.state) memory.state->layout.steps = rounds;
  }
  return {};
}

void PipelineRunner::MoveTo(Backend& backend) {
  if (std::exchange(backend_, &backend) != &backend) moments_.reset();
}

Status PipelineRunner::Reserve(std::span<const Block> blocks) {
  FEDAGG_TRY(ReserveOnHost(blocks));
  if (!method_.optimizer || moments_ != nullptr) return {};
  std::vector<MomentState*> states;
  states.reserve(memory_.size());
  for (Memory& memory : memory_) states.push_back(&*memory.state);
  moments_ = FEDAGG_TRY(backend_->NewMoments(states));
  return {};
}

Status PipelineRunner::ReserveOnHost(std::span<const Block> blocks) {
  if (!method_.optimizer && !method_.rule.uses_last_step) return {};
  const std::vector<Block> trained = TrainedAmong(blocks);
  const auto fits = [](const Block& block, const Memory& memory) {
    return block.rows.dtype == memory.dtype && block.rows.columns == memory.columns;
  };
  if (std::ranges::equal(trained, memory_, fits)) return {};
  if (round_ > 1) return Fail("the model's tensors are not those of earlier rounds");
  moments_.reset();
  memory_.clear();
  for (const Block& block : trained) memory_.push_back(FEDAGG_TRY(NewMemory(block.rows)));
  return {};
}

Status PipelineRunner::Prepare(std::span<const Block> trained) {
  if (method_.optimizer && !trained.empty() && trained.front().reference == nullptr) {
    return Fail("an optimizer needs the reference: the global model, which it moves");
  }
  return Reserve(trained);
}

Result<PipelineRunner::Memory> PipelineRunner::NewMemory(const Rows& rows) const {
  Memory memory{rows.dtype, rows.columns};
  if (method_.optimizer) memory.state = FEDAGG_TRY(MomentState::Allocate(rows.dtype, rows.columns));
  while (method_.rule.uses_last_step && memory.half_steps.size() < 2) {
    memory.half_steps.push_back(FEDAGG_TRY(Buffer::Allocate(rows.columns * SizeOf(rows.dtype))));
  }
  return memory;
}

Status PipelineRunner::AggregateStatistics(std::span<const Block> blocks,
                                           std::span<const double> weights) {
  std::vector<RowSegment> floats;
  std::vector<RowSegment> integers;
  for (const Block& block : blocks) {
    if (IsOpaque(block.rows.dtype)) {
      CopyOpaque(block);
    } else if (!block.IsTrained()) {
      (IsFloat(block.rows.dtype) ? floats : integers)
          .push_back({block.rows, block.out, block.on_device});
    }
  }
  if (floats.empty() && integers.empty()) return {};

  if (method_.StatisticForBuffers() == Statistic::kMedian) {
    FEDAGG_TRY(AggregateOnHost(*backend_, integers, IntegerMedian));
    return backend_->OrderedMean(floats, nullptr, Window::Median(weights.size()));
  }
  const MeanWeights scaled = FEDAGG_TRY(MeanWeights::Of(weights));
  FEDAGG_TRY(AggregateOnHost(*backend_, integers, [&](const Rows& rows, std::byte* out) {
    IntegerMean(rows, scaled.each, scaled.total, out);
  }));
  return backend_->Combine(floats, scaled.each, scaled.total);
}

Result<RuleScores> PipelineRunner::AggregateTrained(const Batch& trained) {
  std::vector<const std::byte*> half_steps;
  if (method_.rule.uses_last_step && round_ > 1) {
    for (Memory& memory : memory_) half_steps.push_back(memory.half_steps.front().bytes().data());
  }
  Updates updates(*backend_, trained, half_steps);
  for (const PreAggregator& step : method_.pre) FEDAGG_TRY(step.apply(updates, round_));
  RuleScores verdict = FEDAGG_TRY(method_.rule.apply(updates));

  verdict.kept = updates.ClientsIn(verdict.kept);
  if (!method_.pre.empty()) verdict.scores.clear();
  if (trained.explain && verdict.scores.empty()) {
    verdict.scores = FEDAGG_TRY(SquaredDistancesToOutput(*backend_, trained));
    std::ranges::sort(verdict.kept, {}, [&](size_t i) { return std::pair(verdict.scores[i], i); });
  }
  return verdict;
}

Status PipelineRunner::Advance(std::span<const Block> trained) {
  if (trained.empty()) return {};
  if (method_.rule.uses_last_step) FEDAGG_TRY(RememberStep(trained));
  if (moments_ == nullptr) return {};
  std::vector<const std::byte*> references;
  std::vector<std::byte*> aggregates;
  for (const Block& block : trained) {
    references.push_back(block.reference);
    aggregates.push_back(block.out);
  }
  return moments_->Step(method_.optimizer->SettingsFor(round_), references, aggregates);
}

Status PipelineRunner::RememberStep(std::span<const Block> trained) {
  std::vector<std::array<const std::byte*, 2>> ends(trained.size());
  std::vector<RowSegment> segments;
  for (size_t i = 0; i < trained.size(); ++i) {
    Memory& memory = memory_[i];
    ends[i] = {trained[i].out, trained[i].reference};
    segments.push_back(
        {{memory.dtype, ends[i], memory.columns}, memory.half_steps.back().bytes().data()});
  }
  const bool has_reference = trained.front().reference != nullptr;
  return backend_->Combine(segments, std::array{0.5, has_reference ? -0.5 : 0.0}, 1);
}

}  // namespace fedagg
