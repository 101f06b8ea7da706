#include "proto/mqtt/topics.h"

#include "core/net/url.h"
#include "core/text/text.h"

namespace fedagg::mqtt {

std::string LevelOf(std::string_view name) { return PercentEncoded(name, "@"); }

// The run id is restricted, because it is part of each topic and of each object key.
Result<Topics> Topics::Of(std::string_view run_id) {
  if (run_id.empty() || run_id.size() > 64 || run_id.starts_with('.') ||
      PercentEncoded(run_id) != run_id) {
    return Fail("the run id '{}' is not up to 64 letters, digits and - . _ ~, with no dot first",
                Truncate(run_id, 80));
  }
  return Topics(run_id);
}

std::optional<std::string> Topics::SenderOf(std::string_view topic) const {
  std::string name = PercentDecoded(topic.substr(topic.rfind('/') + 1));
  if (name.empty() || !IsUtf8(name) || From(name) != topic) return std::nullopt;
  return name;
}

}  // namespace fedagg::mqtt
