#include "proto/flower/messages.h"

#include "core/io/protobuf_wire.h"
#include "core/tensor/schema.h"
#include "core/text/units.h"
#include "proto/flower/limits.h"

namespace fedagg::flower {
namespace {

using flwr::proto::ClientMessage;
using flwr::proto::Parameters;
using flwr::proto::ServerMessage;

static_assert(int{ClientMessage::FitRes::kParametersFieldNumber} ==
              int{ClientMessage::GetParametersRes::kParametersFieldNumber});
static_assert(int{ServerMessage::FitIns::kParametersFieldNumber} ==
              int{ServerMessage::EvaluateIns::kParametersFieldNumber});

// Copies a message without its tensors, which are nested three levels deep.
class TensorRemover {
 public:
  enum Level { kMessage, kResult, kParameters };

  template <int kLevel = kMessage>
  Result<std::string> Copy(Rope message) {
    std::string copy;
    while (!message.empty()) {
      const wire::Field field = FEDAGG_TRY(wire::TakeField(message));
      if (!field.delimited || !LeadsToTensors(kLevel, field.number)) {
        FEDAGG_TRY(Count(field.whole.size()));
        copy += field.whole.ToString();
      } else if constexpr (kLevel == kParameters) {
        if (tensors.size() == kMaxTensors) return Fail("over the limit of {} tensors", kMaxTensors);
        tensors.push_back(field.payload);
      } else {
        FEDAGG_TRY(Count(field.whole.size() - field.payload.size()));
        const std::string inner = FEDAGG_TRY(Copy<kLevel + 1>(field.payload));
        copy += wire::FieldHeader(static_cast<uint32_t>(field.number), inner.size()) + inner;
      }
    }
    return copy;
  }

  std::vector<Rope> tensors;

 private:
  static bool LeadsToTensors(int level, uint64_t field) {
    if (level == kParameters) return field == Parameters::kTensorsFieldNumber;
    if (level == kResult) return field == ClientMessage::FitRes::kParametersFieldNumber;
    return field == ClientMessage::kFitResFieldNumber ||
           field == ClientMessage::kGetParametersResFieldNumber;
  }

  Status Count(size_t bytes) {
    copied_ += bytes;
    if (copied_ <= kMaxEnvelopeBytes) return {};
    return Fail("its properties or metrics are over the limit of {}",
                FormatSize(kMaxEnvelopeBytes));
  }

  size_t copied_ = 0;
};

}  // namespace

Result<ReceivedMessage> ParseClientMessage(Rope bytes) {
  TensorRemover remover;
  const std::string envelope = FEDAGG_TRY(remover.Copy(bytes));
  ReceivedMessage message{.tensors = std::move(remover.tensors)};
  if (!message.envelope.ParseFromString(envelope)) {
    return Fail("the message is not a valid ClientMessage");
  }
  return message;
}

std::string SerializeUpToParameters(const ServerMessage& instruction, size_t parameters_size) {
  FEDAGG_CHECK(instruction.has_fit_ins() || instruction.has_evaluate_ins());
  const std::string body =
      (instruction.has_fit_ins() ? instruction.fit_ins().SerializeAsString()
                                 : instruction.evaluate_ins().SerializeAsString()) +
      wire::FieldHeader(ServerMessage::FitIns::kParametersFieldNumber, parameters_size);
  return wire::FieldHeader(instruction.msg_case(), body.size() + parameters_size) + body;
}

}  // namespace fedagg::flower
