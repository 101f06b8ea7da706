#include "proto/mqtt/envelope.h"

#include <google/protobuf/util/json_util.h>

#include "core/base/check.h"
#include "core/text/text.h"

namespace fedagg::mqtt {

std::string ToJson(const google::protobuf::Message& envelope) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  std::string json;
  FEDAGG_CHECK(google::protobuf::util::MessageToJsonString(envelope, &json, options).ok());
  // Protobuf writes -0, but would read that back as the integer 0, so it is changed to -0.0. These
  // patterns cannot occur inside a string, where quotes are escaped.
  for (const std::string_view zero : {R"("number":-0})", R"("loss":-0})", R"("loss":-0,)"}) {
    for (size_t at = json.find(zero); at != std::string::npos; at = json.find(zero, at)) {
      json.insert(at + zero.size() - 1, ".0");
    }
  }
  return json;
}

bool FromJson(const std::string& json, google::protobuf::Message& envelope) {
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  return IsUtf8(json) && google::protobuf::util::JsonStringToMessage(json, &envelope, options).ok();
}

}  // namespace fedagg::mqtt
