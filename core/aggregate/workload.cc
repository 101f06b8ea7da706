#include "core/aggregate/workload.h"

#include <oneapi/tbb/parallel_for.h>
#include <unistd.h>

#include <array>

#include "core/backend/cpu/kernels.h"
#include "core/base/random.h"
#include "core/base/units.h"

namespace fedagg {
namespace {

void Fill(DType dtype, std::span<std::byte> bytes, Random own, double step) {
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

Status Workload::CheckFits(DType dtype, size_t clients, size_t size) {
  const size_t bytes = FEDAGG_TRY(TensorType{dtype, {size}}.ByteSize());
  const auto memory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE));
  if (bytes <= memory / (clients + 2)) return {};
  return Fail("{} updates of {} do not fit this machine's {}", clients, FormatSize(bytes),
              FormatSize(memory));
}

Result<Workload> Workload::Make(DType dtype, size_t clients, size_t size, size_t attackers) {
  FEDAGG_TRY(CheckFits(dtype, clients, size));
  const auto schema = FEDAGG_TRY(Schema::Make({{"0", {dtype, {size}}}}));
  std::vector<std::shared_ptr<Model>> models;
  while (models.size() <= clients) {
    models.push_back(std::make_shared<Model>(FEDAGG_TRY(Model::Allocate(schema))));
  }
  tbb::parallel_for(size_t{0}, models.size(), [&](size_t i) {
    const double step = i < attackers ? 0.2 : i < clients ? 0.002 : 0;
    Fill(dtype, models[i]->tensor(0), Random(1).Fork(i), step);
  });
  Workload workload;
  workload.models_.assign(models.begin(), models.end());
  for (size_t i = 0; i < clients; ++i) workload.rows_.push_back(models[i]->tensor(0).data());
  return workload;
}

Rows Workload::rows() const {
  const Segment& segment = reference()->schema().segments().front();
  return {segment.dtype, rows_, segment.columns};
}

RawRound Workload::round() const {
  RawRound round{.schema = reference()->schema(), .reference = {reference()->tensor(0).data()}};
  for (size_t i = 0; i < rows_.size(); ++i) {
    round.updates.push_back({std::to_string(i), static_cast<double>(100 + i), {rows_[i]}});
  }
  return round;
}

}  // namespace fedagg
