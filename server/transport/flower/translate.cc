#include "server/transport/flower/translate.h"

#include "proto/flower/messages.h"
#include "proto/flower/scalars.h"
#include "proto/flower/tensors.h"

namespace fedagg::flower {
namespace {

using flwr::proto::ClientMessage;
using flwr::proto::ServerMessage;

// Null if the message answers some other kind of task.
const flwr::proto::Status* StatusOf(const ClientMessage& message, TaskKind kind) {
  switch (kind) {
    case TaskKind::kProperties:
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

Result<Reply> Decode(Rope bytes, const Instruction& asked, size_t max_message_bytes,
                     TimePoint since) {
  const ReceivedMessage message = FEDAGG_TRY(ParseClientMessage(bytes));
  const flwr::proto::Status* status = StatusOf(message.envelope, asked.kind);
  if (status == nullptr) return Fail("the message is no answer to {}", NameOf(asked.kind));
  if (status->code() != flwr::proto::OK) return Reply{asked.task, NotImplemented{}};

  Report report;
  SealedModel model;
  switch (asked.kind) {
    case TaskKind::kProperties:
      report.values = FEDAGG_TRY(
          FromProto(message.envelope.get_properties_res().properties()).In("properties"));
      break;
    case TaskKind::kParameters:
      model = FEDAGG_TRY(DecodeModel(message.tensors));
      FEDAGG_TRY(CheckModelFits(model, max_message_bytes));
      break;
    case TaskKind::kFit:
      report.examples = message.envelope.fit_res().num_examples();
      report.values = FEDAGG_TRY(FromProto(message.envelope.fit_res().metrics()).In("metrics"));
      model = FEDAGG_TRY(DecodeModel(message.tensors, asked.store->schema(),
                                     [&] { return asked.store->ReserveUpload(since); }));
      break;
    case TaskKind::kEvaluate:
    case TaskKind::kSync:
      report.examples = message.envelope.evaluate_res().num_examples();
      report.loss = message.envelope.evaluate_res().loss();
      report.values =
          FEDAGG_TRY(FromProto(message.envelope.evaluate_res().metrics()).In("metrics"));
      break;
  }
  return Reply{asked.task, std::move(report), std::move(model)};
}

}  // namespace

ServerMessage ToMessage(const Instruction& instruction) {
  ServerMessage message;
  switch (instruction.kind) {
    case TaskKind::kProperties:
      ToProto(instruction.config, *message.mutable_get_properties_ins()->mutable_config());
      break;
    case TaskKind::kParameters:
      ToProto(instruction.config, *message.mutable_get_parameters_ins()->mutable_config());
      break;
    case TaskKind::kFit:
      ToProto(instruction.config, *message.mutable_fit_ins()->mutable_config());
      break;
    case TaskKind::kEvaluate:
    case TaskKind::kSync:
      ToProto(instruction.config, *message.mutable_evaluate_ins()->mutable_config());
      break;
  }
  return message;
}

ServerMessage StopMessage() {
  ServerMessage message;
  message.mutable_reconnect_ins()->set_seconds(0);
  return message;
}

Reply ToReply(Rope bytes, const Instruction& asked, size_t max_message_bytes, TimePoint since) {
  Result<Reply> reply = Decode(bytes, asked, max_message_bytes, since);
  return reply.ok() ? *std::move(reply) : Reply{asked.task, reply.error()};
}

}  // namespace fedagg::flower
