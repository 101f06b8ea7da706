#include "client/flower_session.h"

#include <future>
#include <optional>
#include <vector>

#include <grpcpp/create_channel.h>

#include "core/base/units.h"
#include "core/tensor/npy.h"
#include "proto/flower/limits.h"
#include "proto/flower/scalars.h"
#include "proto/flower/tensors.h"
#include "proto/flower/transport.grpc.pb.h"

namespace fedagg {
namespace {

using flwr::proto::ClientMessage;
using flwr::proto::Parameters;
using flwr::proto::ServerMessage;

Result<SealedModel> ToModel(const Parameters& parameters) {
  std::vector<Bytes> pieces;
  for (const std::string& tensor : parameters.tensors()) pieces.push_back(AsBytes(tensor));
  std::vector<Rope> tensors;
  tensors.reserve(pieces.size());
  for (const Bytes& piece : pieces) tensors.emplace_back(std::span(&piece, 1));
  return flower::DecodeModel(tensors).In("the server's model");
}

void ToParameters(const Model& model, Parameters& parameters) {
  for (size_t i = 0; const TensorSpec& tensor : model.schema().tensors()) {
    parameters.add_tensors(NpyHeader(tensor.type).append(AsText(model.tensor(i++))));
  }
  parameters.set_tensor_type(std::string(flower::kTensorType));
}

Status Fit(Client& client, const ServerMessage::FitIns& task, ClientMessage::FitRes& answer) {
  const SealedModel global = FEDAGG_TRY(ToModel(task.parameters()));
  const ScalarMap config = FEDAGG_TRY(flower::FromProto(task.config()));
  const FitResult result = FEDAGG_TRY(client.Fit(*global, config));
  ToParameters(result.model, *answer.mutable_parameters());
  answer.set_num_examples(result.examples);
  flower::ToProto(result.metrics, *answer.mutable_metrics());
  return {};
}

Status Evaluate(Client& client, const ServerMessage::EvaluateIns& task,
                ClientMessage::EvaluateRes& answer) {
  const SealedModel global = FEDAGG_TRY(ToModel(task.parameters()));
  const ScalarMap config = FEDAGG_TRY(flower::FromProto(task.config()));
  const Evaluation result = FEDAGG_TRY(client.Evaluate(*global, config));
  answer.set_loss(static_cast<float>(result.loss));
  answer.set_num_examples(result.examples);
  flower::ToProto(result.metrics, *answer.mutable_metrics());
  return {};
}

Result<ClientMessage> Answer(Client& client, const ServerMessage& task) {
  ClientMessage answer;
  if (task.has_get_properties_ins()) {
    flower::ToProto(client.Properties(),
                    *answer.mutable_get_properties_res()->mutable_properties());
  } else if (task.has_get_parameters_ins()) {
    ToParameters(FEDAGG_TRY(client.InitialParameters()),
                 *answer.mutable_get_parameters_res()->mutable_parameters());
  } else if (task.has_fit_ins()) {
    FEDAGG_TRY(Fit(client, task.fit_ins(), *answer.mutable_fit_res()));
  } else if (task.has_evaluate_ins()) {
    FEDAGG_TRY(Evaluate(client, task.evaluate_ins(), *answer.mutable_evaluate_res()));
  } else {
    return Fail("the server sent an instruction of an unknown kind");
  }
  return answer;
}

Result<std::shared_ptr<grpc::Channel>> Connect(const Address& server, Duration timeout) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(static_cast<int>(flower::kMaxMessageBytes));
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  // Left alone, gRPC would send even this machine's traffic to $http_proxy.
  if (server.host == "localhost" || server.host == "::1" || server.host.starts_with("127.")) {
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
  auto channel =
      grpc::CreateCustomChannel(server.ToString(), grpc::InsecureChannelCredentials(), arguments);
  if (channel->WaitForConnected(std::chrono::system_clock::now() + timeout)) return channel;
  return Fail("no server answered at {} within {}", server.ToString(), FormatDuration(timeout));
}

}  // namespace

Status RunFlowerSession(const Address& server, Duration connect_timeout, Client& client) {
  const auto stub =
      flwr::proto::FlowerService::NewStub(FEDAGG_TRY(Connect(server, connect_timeout)));
  grpc::ClientContext context;  // Its destructor cancels the stream, if that is still open.
  const auto stream = stub->Join(&context);
  const auto read = [&]() -> std::optional<ServerMessage> {
    ServerMessage task;
    if (!stream->Read(&task)) return std::nullopt;
    return task;
  };
  for (std::optional<ServerMessage> task = read(); task;) {
    if (task->has_reconnect_ins()) return {};
    // gRPC answers the server's pings only while some thread waits on the stream.
    auto next = std::async(std::launch::async, read);
    const Result<ClientMessage> answer = Answer(client, *task);
    if (!answer.ok()) {
      context.TryCancel();
      return answer.error();
    }
    stream->Write(*answer);  // If this fails so does the read, unless the server left us a stop.
    task = next.get();
  }
  const grpc::Status status = stream->Finish();
  return Fail("lost the server before the run was over: {}",
              status.ok() ? "it ended the stream" : status.error_message());
}

}  // namespace fedagg
