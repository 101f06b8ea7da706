#include "core/aggregate/prepared_round.h"

#include <algorithm>
#include <array>

#include "core/aggregate/finite_check.h"
#include "core/tensor/values.h"
#include "core/update/convert.h"
#include "core/update/fixed_values.h"
#include "core/update/match.h"

namespace fedagg {

Result<PreparedRound> PreparedRound::Make(const RawRound& raw, Backend& backend) {
  PreparedRound prepared(raw, backend);
  prepared.round_.on_device.resize(raw.schema.tensors().size());
  for (size_t i = 0; i < raw.updates.size(); ++i) FEDAGG_TRY(prepared.Convert(i));
  for (size_t tensor = 0; tensor < raw.schema.tensors().size(); ++tensor) {
    if (IsOpaque(ComponentAt(raw.schema, tensor))) FEDAGG_TRY(prepared.CheckOpaque(tensor));
  }
  if (!FEDAGG_TRY(FindInvalidValue(raw.schema, raw.reference, backend.accelerator())))
    return prepared;
  for (size_t tensor = 0; tensor < raw.reference.size(); ++tensor) {
    FEDAGG_TRY(prepared.SetAsideInfinitiesOfReference(tensor));
  }
  return prepared;
}

// On a device, the copy is a weighted sum of one row, which changes no value.
Status PreparedRound::Copy(DType dtype, const std::byte* from, size_t size, std::byte* to) {
  if (backend_->accelerator() == nullptr || !IsFloat(dtype) || size == 0) {
    std::copy_n(from, size, to);
    return {};
  }
  return backend_->Combine({dtype, {&from, 1}, size / SizeOf(dtype)}, std::array{1.0}, 1, to);
}

Result<Buffer> PreparedRound::CopyToHost(DType dtype, const std::byte* from, size_t size) {
  Buffer copy = FEDAGG_TRY(Buffer::Allocate(size));
  FEDAGG_TRY(Copy(dtype, from, size, copy.bytes().data()));
  return copy;
}

Result<std::span<std::byte>> PreparedRound::MakeWritable(size_t tensor, const std::byte*& start) {
  Buffer& copy = copies_.emplace_back(FEDAGG_TRY(
      CopyToHost(ComponentAt(round_.schema, tensor), start, round_.schema.extent(tensor).size)));
  start = copy.bytes().data();
  round_.on_device[tensor] = false;
  return copy.bytes();
}

Result<bool> PreparedRound::IsFinite(size_t tensor, const std::byte* start) {
  const Bytes values(start, round_.schema.extent(tensor).size);
  return FEDAGG_TRY(FindInvalidTensorValue(ComponentAt(round_.schema, tensor), values,
                                           backend_->accelerator())) == std::nullopt;
}

Status PreparedRound::Convert(size_t update) {
  RawUpdate& raw = round_.updates[update];
  for (size_t tensor = 0; tensor < raw.dtypes.size(); ++tensor) {
    if (!NeedsConversion(raw.dtypes[tensor], round_.schema.tensors()[tensor].type.dtype)) continue;
    const DType from = ComponentOf(raw.dtypes[tensor]);
    const DType to = ComponentAt(round_.schema, tensor);
    const size_t size = round_.schema.extent(tensor).size;
    Bytes values(raw.tensors[tensor], size / SizeOf(to) * SizeOf(from));
    std::optional<Buffer> on_host;
    if (backend_->accelerator() != nullptr) {
      values = on_host.emplace(FEDAGG_TRY(CopyToHost(from, values.data(), values.size()))).bytes();
    }
    Buffer& converted = copies_.emplace_back(FEDAGG_TRY(Buffer::Allocate(size)));
    raw.tensors[tensor] = converted.bytes().data();
    round_.on_device[tensor] = false;
    const Status status =
        ConvertFloats(from, values, to, converted.bytes()).In(round_.schema.Label(tensor));
    if (status.ok()) continue;
    std::ranges::fill(converted.bytes(), std::byte{0});
    faults_.try_emplace(update, status.error().message);
  }
  return {};
}

Status PreparedRound::CheckOpaque(size_t tensor) {
  const auto values_at = [&](const std::byte* start) {
    return AsText({start, round_.schema.extent(tensor).size});
  };
  std::map<std::string_view, size_t> counts;
  for (const RawUpdate& update : round_.updates) ++counts[values_at(update.tensors[tensor])];
  const auto [commonest, count] =
      *std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
  if (round_.reference.empty() && 2 * count <= round_.updates.size()) {
    return ChangedOpaqueTensor(round_.schema, tensor);
  }
  const std::string_view expected =
      round_.reference.empty() ? commonest : values_at(round_.reference[tensor]);
  for (size_t i = 0; i < round_.updates.size(); ++i) {
    if (values_at(round_.updates[i].tensors[tensor]) == expected) continue;
    faults_.try_emplace(i, ChangedOpaqueTensor(round_.schema, tensor).message);
  }
  return {};
}

Status PreparedRound::SetAsideInfinitiesOfReference(size_t tensor) {
  if (FEDAGG_TRY(IsFinite(tensor, round_.reference[tensor]))) return {};
  const std::span<std::byte> values = FEDAGG_TRY(MakeWritable(tensor, round_.reference[tensor]));
  FEDAGG_TRY(CheckValuesAllowingInfinity(ComponentAt(round_.schema, tensor), values)
                 .In(round_.schema.Label(tensor))
                 .In("the reference"));
  InfinityMask mask = InfinityMask::Of(ComponentAt(round_.schema, tensor), values);
  mask.Extract(values);
  return SetAside(tensor, std::move(mask));
}

Status PreparedRound::SetAsideSharedInfinities() {
  for (size_t tensor = 0; tensor < round_.schema.tensors().size(); ++tensor) {
    const DType dtype = ComponentAt(round_.schema, tensor);
    if (!IsFloat(dtype)) continue;
    std::vector<const std::byte*> starts;
    for (const RawUpdate& update : round_.updates) {
      if (!FEDAGG_TRY(IsFinite(tensor, update.tensors[tensor])))
        starts.push_back(update.tensors[tensor]);
    }
    if (2 * starts.size() <= round_.updates.size()) continue;

    std::vector<Buffer> on_host;
    std::vector<Bytes> values;
    for (const std::byte* start : starts) {
      on_host.push_back(FEDAGG_TRY(CopyToHost(dtype, start, round_.schema.extent(tensor).size)));
      values.emplace_back(on_host.back().bytes());
    }
    InfinityMask mask = InfinityMask::OfMajority(dtype, values, round_.updates.size());
    on_host.clear();
    if (!mask.empty()) FEDAGG_TRY(SetAside(tensor, std::move(mask)));
  }
  return {};
}

Status PreparedRound::SetAside(size_t tensor, InfinityMask mask) {
  Masked masked{std::move(mask)};
  for (RawUpdate& update : round_.updates) {
    masked.extracted.push_back(
        masked.mask.Extract(FEDAGG_TRY(MakeWritable(tensor, update.tensors[tensor]))));
  }
  masked_.emplace(tensor, std::move(masked));
  return {};
}

Status PreparedRound::RestoreInfinities(std::span<const size_t> chosen, const Pipeline& pipeline,
                                        std::span<std::byte* const> out) {
  for (const auto& [tensor, masked] : masked_) {
    std::vector<InfinityMask::Extracted> updates;
    // With differential privacy an infinity stays, because a change of it could not be clipped.
    for (const size_t i : pipeline.privacy ? chosen.first(0) : chosen) {
      updates.push_back({masked.extracted[i], pipeline.Capped(round_.updates[i].weight)});
    }
    const size_t size = round_.schema.extent(tensor).size;
    Buffer values = FEDAGG_TRY(CopyToHost(ComponentAt(round_.schema, tensor), out[tensor], size));
    FEDAGG_TRY(masked.mask.Restore(updates, pipeline.StatisticForBuffers(), values.bytes()));
    FEDAGG_TRY(Copy(ComponentAt(round_.schema, tensor), values.bytes().data(), size, out[tensor]));
  }
  return {};
}

// The first read fetches the start of every vector at once, because each call to a GPU is slow.
TensorReader PreparedRound::ReaderOf(const TensorData& tensors) {
  return [this, &tensors, starts = std::vector<std::vector<std::byte>>()](
             size_t tensor, size_t count) mutable -> Result<std::vector<double>> {
    if (starts.empty()) starts = FEDAGG_TRY(CopyStartsOfVectors(tensors));
    const DType dtype = ComponentAt(round_.schema, tensor);
    return LoadNumbers(dtype, Bytes(starts[tensor]).first(count * SizeOf(dtype)));
  };
}

Result<std::vector<std::vector<std::byte>>> PreparedRound::CopyStartsOfVectors(
    const TensorData& tensors) {
  std::vector<std::vector<std::byte>> starts(tensors.size());
  std::vector<RowSegment> segments;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [dtype, shape] = round_.schema.tensors()[i].type;
    if (!IsFloat(dtype) || shape.size() > 1) continue;
    const size_t count = std::min(round_.schema.extent(i).size / SizeOf(dtype), kMaxValuesRead);
    starts[i].resize(count * SizeOf(dtype));
    segments.push_back({{dtype, {&tensors[i], 1}, count}, starts[i].data()});
  }
  FEDAGG_TRY(backend_->Combine(segments, std::array{1.0}, 1));
  return starts;
}

}  // namespace fedagg
