// Fuzzes what a SuperNode sends: its first bytes, its key, its messages and their objects.

#include "core/net/tls/public_key.h"
#include "server/transport/supernode/replies.h"
#include "server/transport/tcp/protocol.h"
#include "tests/fuzz/fuzz.h"

namespace fedagg {
namespace {

constexpr std::string_view kSeparator = "\n--\n";

class Text final : public fleet::StoredBytes {
 public:
  explicit Text(std::string text) : text_(std::move(text)) {}

  Result<Bytes> Read(size_t offset, size_t size, std::vector<std::byte>&) const override {
    FEDAGG_CHECK(offset <= text_.size() && size <= text_.size() - offset);
    return AsBytes(text_).subspan(offset, size);
  }

 private:
  std::string text_;
};

Result<fleet::ReceivedObject> ParseRequest(const std::string& request) {
  return fleet::ParsePushedObject({std::make_shared<Text>(request), 0, request.size()});
}

// A fuzzer cannot find hashes or sizes. So the input has objects without their sizes, and the id of
// object n is 64 times the hexadecimal digit n.
fleet::ReceivedObjects ParseObjects(std::string_view input) {
  fleet::ReceivedObjects objects;
  for (const char digit : std::string_view("0123456789abcdef")) {
    std::string content(input.substr(0, input.find(kSeparator)));
    input.remove_prefix(std::min(input.size(), content.size() + kSeparator.size()));
    const size_t end = content.find('\0');
    if (end == std::string::npos) continue;
    content.insert(end, std::to_string(content.size() - end - 1));
    fleet::PushedObject request;
    request.set_content(content);
    if (auto object = ParseRequest(request.SerializeAsString()); object.ok()) {
      objects.emplace(std::string(64, digit), *std::move(object));
    }
  }
  return objects;
}

void ReadAsEveryReply(const fleet::ReceivedObjects& objects) {
  for (const TaskKind kind :
       {TaskKind::kProperties, TaskKind::kParameters, TaskKind::kFit, TaskKind::kEvaluate}) {
    for (const bool is_legacy : {false, true}) {
      const Task task{.kind = kind,
                      .app = {{"legacy", is_legacy}, {"weight_key", "num-examples"}},
                      .target = {.max_model_bytes = size_t{1} << 20}};
      const Reply reply = supernode::ToReply(task, std::string(64, '0'), objects, Clock::now());
      if (const SealedModel& model = reply.update.model) {
        FEDAGG_CHECK(model->CheckValues(Infinities::kAllowed).ok());
      }
    }
  }
}

void ReadAsEveryRequest(const std::string& text) {
  GuessProtocol(text);
  if (text.starts_with("-----")) (void)tls::PublicKey::FromPem(text);
  (void)tls::FingerprintOfOpenSshKey(text);
  if (const auto object = ParseRequest(text); object.ok()) {
    std::vector<std::byte> scratch;
    (void)fleet::CheckId(*object, scratch);
  }
  if (fleet::PushedMessages pushed; pushed.ParseFromString(text)) {
    for (const fleet::ObjectTree& tree : pushed.trees()) (void)fleet::IdsIn(tree);
    for (const fleet::Envelope& message : pushed.messages()) supernode::ToAnswer(message.error());
  }
  ReadAsEveryReply(ParseObjects(text));
}

}  // namespace
}  // namespace fedagg

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fedagg::ReadAsEveryRequest(std::string(fedagg::AsText(fedagg::InputOf(data, size))));
  return 0;
}
