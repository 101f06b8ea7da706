#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/base/result.h"

namespace fedagg {

// The commands that a server takes.
inline constexpr auto kSteps =
    std::to_array<std::string_view>({"start", "train", "sync", "eval", "save", "stop"});

// How the user names a run, for `status` and `ctl`: by its folder, or by its server's --http.
struct RunLocation {
  // Takes the word that names it, and checks the flags against that.
  Status Resolve(const std::string& argument);

  std::optional<std::filesystem::path> folder;
  std::string url;
  std::string token;
  std::filesystem::path ca;
  bool insecure = false;
};

// A live server's HTTP interface. An error's code is kUnreachable if the request did not get to it.
// A body that is returned is JSON of a version that we know.
class ControlClient {
 public:
  static Result<ControlClient> At(const RunLocation& location);

  Result<std::string> Get(std::string_view path) const;

  // Waits for as long as the server takes.
  Result<std::string> Post(std::string_view path) const;

  Status CheckHealth() const;

 private:
  struct Reply {
    long status = 0;
    std::string body;
  };

  explicit ControlClient(RunLocation location) : location_(std::move(location)) {}

  Result<Reply> Send(std::string_view path, bool post) const;

  RunLocation location_;
};

}  // namespace fedagg
