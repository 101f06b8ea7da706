#include "core/aggregate/synthetic_updates.h"

#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <array>

#include "core/backend/cpu/kernels.h"
#include "core/math/random.h"
#include "core/system/memory_limit.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

void Fill(DType dtype, std::span<std::byte> bytes, Random own, double step) {
  if (!IsFloat(dtype)) {
    std::ranges::fill(bytes, std::byte{0});
    return;
  }
  const cpu::Kernels kernels = cpu::BestKernels();
  Random shared(0);
  std::array<double, 1024> values;
  while (!bytes.empty()) {
    const auto some =
        std::span(values).first(std::min(values.size(), bytes.size() / SizeOf(dtype)));
    for (double& value : some) value = shared.Uniform(-0.1, 0.1) + own.Uniform(-step, step);
    kernels.divide(some, 1, dtype, bytes.data());
    bytes = bytes.subspan(some.size() * SizeOf(dtype));
  }
}

}  // namespace

Status SyntheticUpdates::CheckFits(DType dtype, size_t clients, size_t size) {
  const size_t bytes = FEDAGG_TRY(TensorType{dtype, {size}}.ByteSize());
  const size_t memory = PhysicalMemoryBytes();
  if (bytes <= memory / (clients + 2)) return {};
  return Fail("{} updates of {} do not fit this machine's {}", clients, FormatSize(bytes),
              FormatSize(memory));
}

Result<SyntheticUpdates> SyntheticUpdates::Make(DType dtype, size_t clients, size_t size,
                                                size_t attackers) {
  FEDAGG_TRY(CheckFits(dtype, clients, size));
  return Of({{"0", {dtype, {size}}}}, clients, attackers);
}

Result<SyntheticUpdates> SyntheticUpdates::Like(const Schema& schema, size_t clients,
                                                size_t max_bytes) {
  const size_t divisor = CeilDiv(schema.byte_size() + 1, max_bytes + 1);
  std::vector<TensorSpec> tensors;
  for (const auto& [name, type] : schema.tensors()) {
    const size_t values = schema.extent(tensors.size()).size / SizeOf(type.dtype);
    const DType dtype = IsOpaque(type.dtype) ? DType::kF8E4M3 : type.dtype;  // One value a byte.
    tensors.push_back({name, {dtype, {CeilDiv(values, divisor)}}});
  }
  return Of(std::move(tensors), clients, 0);
}

Result<SyntheticUpdates> SyntheticUpdates::Of(std::vector<TensorSpec> tensors, size_t clients,
                                              size_t attackers) {
  const auto schema = FEDAGG_TRY(Schema::Make(std::move(tensors)));
  std::vector<std::shared_ptr<Model>> models;
  while (models.size() <= clients) {
    models.push_back(std::make_shared<Model>(FEDAGG_TRY(Model::Allocate(schema))));
  }
  tbb::parallel_for(size_t{0}, models.size(), [&](size_t i) {
    const double step = i < attackers ? 0.2 : i < clients ? 0.002 : 0;
    for (const Segment& segment : schema->segments()) {
      Fill(segment.dtype, {models[i]->data(segment), segment.columns * SizeOf(segment.dtype)},
           Random(1).Fork(i), step);
    }
  });
  SyntheticUpdates synthetic;
  synthetic.models_.assign(models.begin(), models.end());
  for (size_t i = 0; i < clients; ++i) synthetic.rows_.push_back(models[i]->tensor(0).data());
  return synthetic;
}

Rows SyntheticUpdates::rows() const {
  const Segment& segment = reference()->schema().segments().front();
  return {segment.dtype, rows_, segment.columns};
}

RawRound SyntheticUpdates::round() const {
  RawRound round{.schema = reference()->schema(), .reference = {reference()->tensor(0).data()}};
  for (size_t i = 0; i < rows_.size(); ++i) {
    round.updates.push_back({std::to_string(i), static_cast<double>(100 + i), {rows_[i]}});
  }
  return round;
}

}  // namespace fedagg
