#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/base/result.h"

namespace fedagg::mqtt {

// The server's user at the broker, unless the broker's URL names another user.
inline constexpr const char* kServerUser = "fedagg-server";

// Encodes a client's name as one level of a topic. The result is also the client's user at the
// broker. Different names give different results, and no result contains /, + or #.
std::string LevelOf(std::string_view name);

// The topics of one run, for the server and for clients.
class Topics {
 public:
  static Result<Topics> Of(std::string_view run_id);

  const std::string& run_id() const { return run_id_; }

  std::string From(std::string_view client) const { return Under("up/" + LevelOf(client)); }
  std::string To(std::string_view client) const { return Under("down/" + LevelOf(client)); }
  std::string FromAnyone() const { return Under("up/+"); }
  std::string ToAll() const { return Under("all"); }
  std::string AmongServers() const { return Under("servers"); }

  // Reverses From. Returns nothing if From gives this topic for no client.
  std::optional<std::string> SenderOf(std::string_view topic) const;

 private:
  explicit Topics(std::string_view run_id) : run_id_(run_id) {}

  std::string Under(std::string_view rest) const {
    return fmt::format("fedagg/v1/{}/{}", run_id_, rest);
  }

  std::string run_id_;
};

}  // namespace fedagg::mqtt
