// Fuzzes both sides of secure aggregation. The input is a series of messages, each after one byte
// that gives its length. A client answers each as a request. A server also reads each as the reply
// to the request before it.

#include "proto/native/secure.h"

#include "core/secure/participant.h"
#include "tests/fuzz/fuzz.h"

namespace fedagg {
namespace {

SealedModel ModelFullOf(int value) {
  Model model =
      *Model::Allocate(*Schema::Make({{"0", {DType::kF32, {3}}}, {"1", {DType::kI64, {}}}}));
  std::ranges::fill(model.values<float>(0), static_cast<float>(value));
  model.values<int64_t>(1)[0] = value;
  return *Seal(std::move(model));
}

void Answer(const secure::Request& request, std::optional<secure::Participant>& client) {
  if (const auto* terms = std::get_if<secure::FitTerms>(&request)) {
    auto step = secure::Step::Make(*terms, ModelFullOf(0), ModelFullOf(3));
    if (step.ok()) client.emplace(*std::move(step), 1, 0);
  }
  if (!client) return;
  if (const auto* share = std::get_if<secure::ShareRequest>(&request)) {
    const Result<secure::Parcels> shares = client->Share(*share);
    FEDAGG_CHECK(!shares.ok() ||
                 native::FromProto(native::ToProto(secure::Reply(*shares)), request).ok());
  } else if (const auto* mask = std::get_if<secure::MaskRequest>(&request)) {
    const Result<Model> masked = client->Mask(*mask);
    FEDAGG_CHECK(!masked.ok() || !client->Mask(*mask).ok());
  } else if (const auto* unmask = std::get_if<secure::UnmaskRequest>(&request)) {
    // No input can hold the shares of a neighbour, so the client must never give anything up.
    FEDAGG_CHECK(!client->Unmask(*unmask).ok());
  }
}

void Exchange(Bytes input) {
  std::optional<secure::Participant> client;
  std::optional<secure::Request> last;
  while (!input.empty()) {
    const size_t size = std::min(std::to_integer<size_t>(input[0]), input.size() - 1);
    const std::string message(AsText(input.subspan(1, size)));
    input = input.subspan(1 + size);
    if (v1::SecureReply sent; last && sent.ParseFromString(message)) {
      const Result<secure::Reply> reply = native::FromProto(sent, *last);
      FEDAGG_CHECK(!reply.ok() || native::FromProto(native::ToProto(*reply), *last).ok());
    }
    v1::SecureRequest sent;
    if (!sent.ParseFromString(message)) continue;
    Result<secure::Request> request = native::FromProto(sent);
    if (!request.ok()) continue;
    last = *std::move(request);
    Answer(*last, client);
  }
}

}  // namespace
}  // namespace fedagg

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fedagg::Exchange(fedagg::InputOf(data, size));
  return 0;
}
