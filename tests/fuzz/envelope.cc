// Fuzzes the parsers of everything that comes from a broker or a store: payloads, topics,
// addresses, object headers, messages in parts, and XML. It also covers the files and the command
// output that hold a store's keys.

#include "proto/mqtt/envelope.h"

#include <sstream>

#include "core/net/s3/profile.h"
#include "core/net/s3/replies.h"
#include "core/net/url.h"
#include "proto/mqtt/object.h"
#include "proto/mqtt/parts.h"
#include "proto/mqtt/topics.h"
#include "tests/fuzz/fuzz.h"

namespace {

void ParseStoreText(const std::string& text) {
  namespace s3 = fedagg::s3;
  if (const auto refusal = s3::ParseErrorReply(text))
    FEDAGG_CHECK(refusal->region.find_first_of("./:@") == std::string::npos);
  for (const auto kind : {s3::ListKind::kObjects, s3::ListKind::kVersions, s3::ListKind::kUploads})
    (void)s3::ParseListPage(text, kind);
  (void)s3::ParseUploadId(text);
  (void)s3::ParseRoleKeys(text);
  (void)s3::ParseProcessKeys(text);
  (void)s3::Profile::ParseSection(text, "default");
}

// Each line is a payload.
void DecodeStream(const std::string& text) {
  fedagg::mqtt::StreamDecoder<fedagg::v1::Up> decoder;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (fedagg::v1::Up up; fedagg::mqtt::FromJson(line, up)) decoder.Add(std::move(up));
    if (!decoder.Take().ok()) return;
  }
}

}  // namespace

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace mqtt = fedagg::mqtt;
  const std::string text(fedagg::AsText(fedagg::InputOf(data, size)));
  if (fedagg::v1::Up up; mqtt::FromJson(text, up))
    FEDAGG_CHECK(mqtt::FromJson(mqtt::ToJson(up), up));
  if (fedagg::v1::Down down; mqtt::FromJson(text, down))
    FEDAGG_CHECK(mqtt::FromJson(mqtt::ToJson(down), down));

  const mqtt::Topics topics = *mqtt::Topics::Of("run");
  if (const auto name = topics.SenderOf(topics.From(text))) FEDAGG_CHECK(*name == text);
  (void)fedagg::Url::Parse(text);
  ParseStoreText(text);
  DecodeStream(text);
  (void)mqtt::ChecksumsIn(text, *fedagg::Schema::Make({{"w", {fedagg::DType::kF32, {2}}}}));
  return 0;
}
