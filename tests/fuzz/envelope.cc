// What comes through a broker or from a store: a payload, a topic, an address, an object's header.

#include "proto/mqtt/envelope.h"

#include "core/base/url.h"
#include "proto/mqtt/object.h"
#include "proto/mqtt/topics.h"
#include "tests/fuzz/fuzz.h"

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
  (void)fedagg::s3::Elements(text, "Key");
  (void)mqtt::ChecksumsIn(text, *fedagg::Schema::Make({{"w", {fedagg::DType::kF32, {2}}}}));
  return 0;
}
