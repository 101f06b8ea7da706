// Fuzzes the readers of both gRPC protocols. The first byte chooses the reader and the kind of
// task. For Flower's stream, the rest of the input is one message. For the native protocol it is a
// series of messages, each after one byte that gives its length.

#include <array>

#include "client/sdk/client_protocol.h"
#include "proto/flower/limits.h"
#include "server/transport/flower/translate.h"
#include "server/transport/native/task_transfer.h"
#include "tests/fuzz/fuzz.h"

namespace fedagg {
namespace {

Task TaskOf(TaskKind kind) {
  const auto schema = *Schema::Make({{"0", {DType::kF32, {2, 3}}}, {"1", {DType::kI64, {}}}});
  Model model = *Model::Allocate(schema);
  for (const size_t i : {0, 1}) std::ranges::fill(model.tensor(i), std::byte());
  GlobalModel global{*Seal(std::move(model))};
  const PatchFormat format{schema, Codec::kInt4, {Coding::kStep, Coding::kWhole}};
  const SealedModel patch = *Seal(
      *EncodePatch(format, *global.values, TensorViews::Of(*global.values), Rounding::kNearest));
  // The checksums are zero, so that the fuzzer's answers pass that check.
  global.patches = std::make_shared<PatchSet>(PatchSet{format, {}, {{patch, 0}}});
  static SealedModel base;  // It must outlive the task.
  base = global.values;
  UploadTarget target;
  if (kind == TaskKind::kFit) {
    target = {UpdateStore::Make(schema), std::make_shared<FixedValues>(),
              /*accepts_proposals=*/true};
    target.base = base;
  }
  return {TaskId{1}, kind, {}, {}, global, target, native::Encode(global)};
}

// A chunk without a checksum gets the correct checksum, which a fuzzer would never find.
template <typename Message>
std::optional<native::Frame<Message>> TakeFrame(Bytes& input) {
  if (input.empty()) return std::nullopt;
  const size_t size = std::min(std::to_integer<size_t>(input[0]), input.size() - 1);
  const Bytes encoded = input.subspan(1, size);
  input = input.subspan(1 + size);
  auto frame =
      native::Frame<Message>::ParseChunk({{encoded.first(size / 3), encoded.subspan(size / 3)}});
  if (!frame) {
    Message message;
    if (!message.ParseFromArray(encoded.data(), static_cast<int>(size))) return std::nullopt;
    frame = native::Frame<Message>::Of(std::move(message));
  }
  Message& message = frame->message;
  if (const v1::Chunk& chunk = message.chunk(); message.has_chunk() && chunk.checksum() == 0) {
    message.mutable_chunk()->set_checksum(Checksum(frame->chunk_data.rope(), chunk.offset()));
  }
  return frame;
}

void CheckReply(const Reply& reply) {
  const Update& update = reply.update;
  const Infinities infinities =
      update.summary != nullptr ? Infinities::kAllowed : Infinities::kRefused;
  if (update.model != nullptr) FEDAGG_CHECK(update.model->CheckValues(infinities).ok());
}

void ReadAsFlowerServer(Bytes input, TaskKind kind) {
  const std::array pieces = {input.first(input.size() / 3), input.subspan(input.size() / 3)};
  const auto reply = flower::ToReply(Rope(pieces), TaskOf(kind), flower::kMaxMessageBytes);
  if (reply) CheckReply(*reply);
}

void ReadAsNativeServer(Bytes input, TaskKind kind) {
  using Stage = native::TaskTransfer::Stage;
  native::TaskTransfer transfer(TaskOf(kind));
  while (const auto frame = TakeFrame<v1::ClientMessage>(input)) {
    const v1::ClientMessage& message = frame->message;
    if (message.has_heartbeat()) transfer.OnHeartbeat(message.heartbeat(), {});
    if (message.has_answer()) transfer.OnAnswer(message.answer(), {});
    if ((message.has_fetch() && !transfer.OnFetch(message.fetch(), {}).ok()) ||
        (message.has_chunk() &&
         !transfer.OnChunk(message.chunk(), frame->chunk_data.rope(), {}).ok())) {
      transfer.Restart();
    }
    if (transfer.stage() == Stage::kAwaitingSlot)
      transfer.OnSlotReserved(transfer.sink()->Reserve(Clock::now()), {});
    if (transfer.stage() == Stage::kComplete) return CheckReply(std::move(transfer).TakeReply());
    while (const auto sent = transfer.Next(native::kChunkBytes)) sent->EncodeHeader();
  }
}

void ReadAsNativeClient(Bytes input) {
  sdk::ClientProtocol protocol(true);
  std::optional<sdk::Job> job;
  while (const auto frame = TakeFrame<v1::ServerMessage>(input)) {
    if (!protocol.OnMessage(*frame).ok()) return;
    if (job) protocol.Complete({.model = std::exchange(job, std::nullopt)->model});
    job = protocol.TakeJob();
    while (const auto sent = protocol.Next()) sent->EncodeHeader();
  }
}

}  // namespace
}  // namespace fedagg

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  const fedagg::Bytes input = fedagg::InputOf(data + 1, size - 1);
  const auto kind = static_cast<fedagg::TaskKind>(data[0] % 4);
  if (data[0] < 4) {
    fedagg::ReadAsFlowerServer(input, kind);
  } else if (data[0] < 8) {
    fedagg::ReadAsNativeServer(input, kind);
  } else {
    fedagg::ReadAsNativeClient(input);
  }
  return 0;
}
