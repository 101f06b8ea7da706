#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/base/result.h"

namespace fedagg {

// The names of the commands that a server accepts.
inline constexpr auto kCommandNames =
    std::to_array<std::string_view>({"start", "train", "sync", "eval", "save", "stop"});

// The run that `fedagg status` or `fedagg ctl` addresses. The user names either the run's folder or
// the --http address of its server.
struct RunLocation {
  // Sets `folder` or `url` from the user's argument. Set the other fields first: this fails if the
  // token would go to another machine without TLS, unless `insecure` is set. For a URL, an empty
  // token is filled from $FEDAGG_ADMIN_TOKEN.
  Status Resolve(const std::string& argument);

  std::optional<std::filesystem::path> folder;
  std::string url;
  std::string token;
  std::filesystem::path ca;
  bool insecure = false;
};

// A client of a running server's HTTP interface. An error has the code kUnreachable if the request
// did not reach the server. Get and Post return only JSON of a version that this program
// understands.
class ControlClient {
 public:
  // For a folder, reads the server's URL and token from the folder's control file.
  static Result<ControlClient> Create(const RunLocation& location);

  Result<std::string> Get(std::string_view path) const;

  // Has no time limit, because a command can take as long as a round.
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
