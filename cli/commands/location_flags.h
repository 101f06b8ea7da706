#pragma once

#include <vector>

#include "cli/flags.h"
#include "server/control/control_client.h"
#include "server/control/control_file.h"

namespace fedagg::cli {

// The flags with which `status` and `ctl` reach a server by its URL.
inline std::vector<Flag> LocationFlags(RunLocation& location) {
  return {{"token-file", "FILE", "With a URL: holds the admin token [$FEDAGG_ADMIN_TOKEN]",
           Into(location.token, http::ReadAdminToken)},
          {"ca", "FILE", "With an https URL: the CA to trust [the system's]",
           Into(location.ca, NonEmpty)},
          {"insecure", "", "Send the token to another machine without TLS",
           Into(location.insecure, TrueOrFalse)}};
}

}  // namespace fedagg::cli
