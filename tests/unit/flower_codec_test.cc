#include <rapidcheck.h>

#include "core/crypto/hash.h"
#include "core/tensor/npy.h"
#include "proto/flower/limits.h"
#include "proto/flower/messages.h"
#include "proto/flower/scalars.h"
#include "proto/flower/tensors.h"
#include "server/transport/flower/authentication.h"
#include "server/transport/flower/translate.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/temporary_folder.h"

namespace fedagg::flower {
namespace {

using flwr::proto::ClientMessage;
using flwr::proto::ServerMessage;

const ScalarMap kEveryKind = {{"flag", true}, {"int", int64_t{-5}},       {"huge", UINT64_MAX},
                              {"real", 0.25}, {"text", std::string("é")}, {"bytes", Blob{"\xff"}}};

const TensorValues kMatrix{{DType::kF32, {2, 3}}, {1, 2, 3, 4, 5, 6}};
const TensorValues kCounter{{DType::kI64, {}}, {7}};

ClientMessage FitResult(const std::vector<TensorValues>& tensors) {
  ClientMessage message;
  for (const auto& [type, values, name] : tensors) {
    message.mutable_fit_res()->mutable_parameters()->add_tensors(
        NpyHeader(type).append(AsText(Encode(type.dtype, values))));
  }
  message.mutable_fit_res()->set_num_examples(30);
  ToProto(kEveryKind, *message.mutable_fit_res()->mutable_metrics());
  return message;
}

class FlowerCodec : public testing::Test {
 protected:
  // Decodes the message from slices of `piece` bytes, as gRPC might deliver it.
  Reply Receive(const std::string& bytes, size_t piece = 7, TaskKind kind = TaskKind::kFit) {
    std::vector<Bytes> pieces;
    for (size_t at = 0; at < bytes.size(); at += piece) {
      pieces.push_back(AsBytes(std::string_view(bytes).substr(at, piece)));
    }
    UploadTarget target;
    if (kind == TaskKind::kFit)
      target = {store, std::make_shared<FixedValues>(FixedValues::Of(*model))};
    return ToReply(Rope(pieces), {TaskId{1}, kind, {}, {}, {model}, target}, kMaxMessageBytes)
        .value_or(Reply{TaskId{1}, Fail("another kind of answer")});
  }

  std::string Refusal(const ClientMessage& message) {
    const Reply reply = Receive(message.SerializeAsString());
    EXPECT_EQ(reply.update.model, nullptr);
    EXPECT_EQ(store->uploads_held(), 0);
    const auto* error = std::get_if<Error>(&reply.answer);
    return error == nullptr ? "accepted" : error->message;
  }

  SealedModel model = MakeModel({kMatrix, kCounter});
  std::shared_ptr<UpdateStore> store = UpdateStore::Make(model->shared_schema());
};

TEST_F(FlowerCodec, DecodesAnUpdateWhereverTheSlicesEnd) {
  const std::string bytes = FitResult({kMatrix, kCounter}).SerializeAsString();
  for (size_t piece = 1; piece <= bytes.size(); ++piece) {
    const Reply reply = Receive(bytes, piece);
    EXPECT_EQ(std::get<TaskResponse>(reply.answer).examples, 30);
    EXPECT_EQ(std::get<TaskResponse>(reply.answer).values, kEveryKind);
    EXPECT_EQ(ValuesOf(*reply.update.model, 0), kMatrix.values);
    EXPECT_EQ(ValuesOf(*reply.update.model, 1), kCounter.values);
  }
}

TEST_F(FlowerCodec, RefusesAnUpdateNamingTensorExpectedAndActual) {
  EXPECT_EQ(Refusal(FitResult({{{DType::kF32, {3, 2}}, kMatrix.values}, kCounter})),
            "tensor 0: expected float32 (2, 3), got float32 (3, 2)");
  EXPECT_EQ(Refusal(FitResult({{{DType::kF32, {1}}, {1}}, kCounter})),
            "tensor 0: expected float32 (2, 3), got float32 (1,)");
  EXPECT_EQ(Refusal(FitResult({kMatrix, {{DType::kF64, {}}, {7}}})),
            "tensor 1: expected int64 (), got float64 ()");
  EXPECT_EQ(Refusal(FitResult({kMatrix})),
            "expected 2 tensors, got 1; tensor 1: expected int64 (), got nothing");
  EXPECT_EQ(Refusal(FitResult({kMatrix, kCounter, kCounter})), "expected 2 tensors, got 3");
  EXPECT_EQ(Refusal(FitResult({{kMatrix.type, {1, 2, 3, 4, 5, NAN}}, kCounter})),
            "tensor 0: element 5 is NaN");
}

TEST_F(FlowerCodec, KeepsToTheStatedLimits) {
  const auto refusal = [&](const auto& change) {
    ClientMessage message = FitResult({kMatrix, kCounter});
    change(*message.mutable_fit_res());
    return Refusal(message);
  };
  using Result = ClientMessage::FitRes;
  EXPECT_EQ(refusal([](Result& fit) {
              for (size_t i = fit.metrics().size(); i <= kMaxMapEntries; ++i) {
                (*fit.mutable_metrics())[std::to_string(i)].set_bool_(true);
              }
            }),
            "metrics: 1025 keys are over the limit of 1024");
  EXPECT_THAT(
      refusal([](Result& fit) { (*fit.mutable_metrics())[std::string(257, 'k')].set_bool_(true); }),
      testing::EndsWith("over the limit of 256 bytes"));
  EXPECT_EQ(refusal([](Result& fit) {
              (*fit.mutable_metrics())["big"].set_bytes(std::string(kMaxEnvelopeBytes, 'x'));
            }),
            "its properties or metrics are over the limit of 1 MiB");
  EXPECT_EQ(refusal([](Result& fit) {
              for (size_t i = 0; i < kMaxTensors; ++i) fit.mutable_parameters()->add_tensors();
            }),
            "over the limit of 65536 tensors");
  EXPECT_EQ(refusal([](Result& fit) { (*fit.mutable_metrics())["unset"]; }),
            "metrics: the key 'unset' has no value");
}

TEST_F(FlowerCodec, TellsAWrongAnswerFromAMissingMethod) {
  ClientMessage message;
  EXPECT_EQ(Refusal(message), "the message is no answer to fit");
  message.mutable_evaluate_res();
  EXPECT_EQ(Refusal(message), "another kind of answer");
  message.mutable_fit_res()->mutable_status()->set_code(flwr::proto::FIT_NOT_IMPLEMENTED);
  EXPECT_TRUE(std::holds_alternative<NotImplemented>(Receive(message.SerializeAsString()).answer));
}

// If a damaged message is accepted, it must have the values that the generated code would read.
TEST_F(FlowerCodec, DamagedMessagesAreRefusedOrReadAsProtobufReadsThem) {
  const std::string whole = FitResult({kMatrix, kCounter}).SerializeAsString();
  setenv("RC_PARAMS", "seed=1 max_success=5000", 0);  // This keeps any value that is already set.
  EXPECT_TRUE(rc::check([&] {
    std::string bytes = whole;
    const auto anywhere =
        rc::gen::resize(rc::kNominalSize, rc::gen::inRange<size_t>(0, whole.size()));
    for (int hits = *rc::gen::inRange(1, 4); hits > 0; --hits) {
      bytes[*anywhere] = *rc::gen::arbitrary<char>();
    }
    if (*rc::gen::arbitrary<bool>()) bytes.resize(*anywhere);
    const Reply reply = Receive(bytes);
    if (reply.update.model == nullptr) return;
    ClientMessage message;
    RC_ASSERT(message.ParseFromString(bytes));
    RC_ASSERT(message.fit_res().num_examples() == std::get<TaskResponse>(reply.answer).examples);
    RC_ASSERT(
        message.fit_res().parameters().tensors(0).ends_with(AsText(reply.update.model->tensor(0))));
  }));
}

TEST_F(FlowerCodec, ATaskInPiecesIsTheMessageThatProtobufWouldMake) {
  const EncodedModel encoded(model);
  for (const TaskKind kind : {TaskKind::kFit, TaskKind::kEvaluate}) {
    ServerMessage message;
    ASSERT_TRUE(message.ParseFromString(
        SerializeUpToParameters(ToMessage({TaskId{1}, kind, kEveryKind}), encoded.size()) +
        Rope(encoded.pieces()).ToString()));
    const bool fit = kind == TaskKind::kFit;
    const auto& sent = fit ? message.fit_ins().parameters() : message.evaluate_ins().parameters();
    const ClientMessage expected = FitResult({kMatrix, kCounter});
    EXPECT_THAT(sent.tensors(),
                testing::ElementsAreArray(expected.fit_res().parameters().tensors()));
    EXPECT_EQ(sent.tensor_type(), "numpy.ndarray");
    EXPECT_EQ(*FromProto(fit ? message.fit_ins().config() : message.evaluate_ins().config()),
              kEveryKind);
  }
}

TEST(FlowerLimits, AModelOverTwoGibibytesIsRefusedWithAdvice) {
  // The model's pages are never touched, so it takes no memory.
  const auto model = std::make_shared<const Model>(
      *Model::Allocate(*Schema::Make({{"0", {DType::kU8, {uint64_t{1} << 31}}}})));
  EXPECT_THAT(CheckModelFits(model, kMaxMessageBytes),
              FailsWith("under 2 GiB: join with fedagg.start_client"));
}

TEST(FlowerAuthentication, TakesTheTokenOutOfTheProperties) {
  const TemporaryFolder folder;
  const auto authenticator = *Authenticator::Make(
      {.roster = folder.Write("roster", "version 1\ntoken " + crypto::Sha256("secret") + " a")});
  const auto authenticate = [&](Answer properties) -> Result<ScalarMap> {
    FEDAGG_TRY(AuthenticateByProperties(*authenticator, {}, properties));
    return std::get<TaskResponse>(properties).values;
  };
  const auto with = [](Scalar token, const std::string& name) {
    return TaskResponse{.values = {{kTokenProperty, std::move(token)}, {"name", name}}};
  };
  EXPECT_EQ(*authenticate(with(Blob{"secret\n"}, "a")), ScalarMap({{"name", std::string("a")}}));
  EXPECT_THAT(authenticate(with(std::string("secret"), "b")), FailsWith("not of 'b'"));
  EXPECT_THAT(authenticate(with(std::string("wrong"), "a")), FailsWith("unknown or revoked"));
  EXPECT_THAT(authenticate(NotImplemented{}), FailsWith("a token from get_properties"));
  EXPECT_THAT(authenticate(Fail("not valid")), FailsWith("not valid"));
}

}  // namespace
}  // namespace fedagg::flower
