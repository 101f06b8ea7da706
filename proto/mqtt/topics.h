#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/base/result.h"

namespace fedagg::mqtt {

// The server's name at the broker, unless its address gives another.
inline constexpr const char* kServerUser = "fedagg-server";

// A client's name as one level of a topic, and as its user at the broker. No two names have the
// same, and none holds a /, + or #.
std::string LevelOf(std::string_view name);

// Those of one run, for both sides.
class Topics {
 public:
  static Result<Topics> Of(std::string_view run_id);

  const std::string& run_id() const { return run_id_; }

  std::string From(std::string_view client) const { return Under("up/" + LevelOf(client)); }
  std::string To(std::string_view client) const { return Under("down/" + LevelOf(client)); }
  std::string FromAnyone() const { return Under("up/+"); }
  std::string ToAll() const { return Under("all"); }
  std::string AmongServers() const { return Under("servers"); }

  // The client for which From gives this topic, if there is one.
  std::optional<std::string> SenderOf(std::string_view topic) const;

 private:
  explicit Topics(std::string_view run_id) : run_id_(run_id) {}

  std::string Under(std::string_view rest) const {
    return fmt::format("fedagg/v1/{}/{}", run_id_, rest);
  }

  std::string run_id_;
};

}  // namespace fedagg::mqtt
