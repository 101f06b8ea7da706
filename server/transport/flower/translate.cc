#include "server/transport/flower/translate.h"

#include "proto/flower/messages.h"
#include "proto/flower/scalars.h"
#include "proto/flower/tensors.h"

namespace fedagg::flower {
namespace {

using flwr::proto::ClientMessage;
using flwr::proto::ServerMessage;

// Returns null if the message answers another kind of task.
const flwr::proto::Status* StatusOf(const ClientMessage& message, TaskKind kind) {
  switch (kind) {
    case TaskKind::kProperties:
    case TaskKind::kPlan:
    case TaskKind::kSecure:
      return message.has_get_properties_res() ? &message.get_properties_res().status() : nullptr;
    case TaskKind::kParameters:
      return message.has_get_parameters_res() ? &message.get_parameters_res().status() : nullptr;
    case TaskKind::kFit:
      return message.has_fit_res() ? &message.fit_res().status() : nullptr;
    case TaskKind::kEvaluate:
    case TaskKind::kSync:
      return message.has_evaluate_res() ? &message.evaluate_res().status() : nullptr;
  }
  return nullptr;
}

Status Write(const NpyArray& array, size_t tensor, UploadSink& sink) {
  if (array.big_endian || array.fortran_order) {
    Buffer plain = FEDAGG_TRY(Buffer::Allocate(array.data.size()));
    FEDAGG_TRY(array.CopyTo(plain.bytes()));
    const Bytes bytes = plain.bytes();
    sink.Write(tensor, 0, Rope({&bytes, 1}));
  } else {
    sink.Write(tensor, 0, array.data);
  }
  return {};
}

Result<Update> Receive(std::span<const Rope> tensors, const UploadTarget& target, TimePoint since) {
  const auto [schema, arrays] = FEDAGG_TRY(ReceivedTensors::Parse(tensors));
  UploadSink sink = FEDAGG_TRY(UploadSink::Open(target, schema));
  sink.Begin(FEDAGG_TRY(sink.Reserve(since)));
  for (size_t i = 0; i < arrays.size(); ++i) FEDAGG_TRY(Write(arrays[i], i, sink));
  return std::move(sink).Seal();
}

Result<std::optional<Reply>> Decode(Rope bytes, const Task& task, size_t max_message_bytes,
                                    TimePoint since) {
  const ReceivedMessage message = FEDAGG_TRY(ParseClientMessage(bytes));
  if (message.envelope.msg_case() == ClientMessage::MSG_NOT_SET) {
    return Fail("the message is no answer to {}", NameOf(task.kind));
  }
  const flwr::proto::Status* status = StatusOf(message.envelope, task.kind);
  if (status == nullptr) return std::nullopt;
  if (status->code() != flwr::proto::OK) return Reply{task.id, NotImplemented{}};

  TaskResponse response;
  Update update;
  switch (task.kind) {
    case TaskKind::kPlan:
    case TaskKind::kSecure:
      return Reply{task.id, NotImplemented{}};
    case TaskKind::kProperties:
      response.values = FEDAGG_TRY(
          FromProto(message.envelope.get_properties_res().properties()).In("properties"));
      break;
    case TaskKind::kParameters:
      if (message.tensors.empty()) return Reply{task.id, NotImplemented{}};
      update = FEDAGG_TRY(Receive(message.tensors, task.target, since));
      FEDAGG_TRY(CheckModelFits(update.model, max_message_bytes));
      break;
    case TaskKind::kFit:
      response.examples = message.envelope.fit_res().num_examples();
      response.values = FEDAGG_TRY(FromProto(message.envelope.fit_res().metrics()).In("metrics"));
      update = FEDAGG_TRY(Receive(message.tensors, task.target, since));
      break;
    case TaskKind::kEvaluate:
    case TaskKind::kSync:
      response.examples = message.envelope.evaluate_res().num_examples();
      response.loss = message.envelope.evaluate_res().loss();
      response.values =
          FEDAGG_TRY(FromProto(message.envelope.evaluate_res().metrics()).In("metrics"));
      break;
  }
  return Reply{task.id, std::move(response), std::move(update)};
}

}  // namespace

ServerMessage ToMessage(const Task& task) {
  ServerMessage message;
  switch (task.kind) {
    case TaskKind::kPlan:  // The stream has neither task, and the answer to this one is ignored.
    case TaskKind::kSecure:
    case TaskKind::kProperties:
      ToProto(task.config, *message.mutable_get_properties_ins()->mutable_config());
      break;
    case TaskKind::kParameters:
      ToProto(task.config, *message.mutable_get_parameters_ins()->mutable_config());
      break;
    case TaskKind::kFit:
      ToProto(task.config, *message.mutable_fit_ins()->mutable_config());
      break;
    case TaskKind::kEvaluate:
    case TaskKind::kSync:
      ToProto(task.config, *message.mutable_evaluate_ins()->mutable_config());
      break;
  }
  return message;
}

ServerMessage StopMessage() {
  ServerMessage message;
  message.mutable_reconnect_ins()->set_seconds(0);
  return message;
}

std::optional<Reply> ToReply(Rope bytes, const Task& task, size_t max_message_bytes,
                             TimePoint since) {
  auto reply = Decode(bytes, task, max_message_bytes, since);
  if (!reply.ok()) return Reply{task.id, reply.error()};
  return *std::move(reply);
}

}  // namespace fedagg::flower
