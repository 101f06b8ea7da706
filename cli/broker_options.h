#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags.h"
#include "server/transport/mqtt/adapter.h"

namespace fedagg::cli {

struct BrokerOptions {
  std::vector<Flag> Flags();

  // Nothing without --mqtt. Fails if either service is beyond loopback without TLS, unless that was
  // asked for.
  Result<std::optional<mqtt::Services>> Resolve(bool insecure) const;

  bool operator==(const BrokerOptions&) const = default;

  std::string broker;
  std::filesystem::path password_file;
  std::filesystem::path broker_ca;
  std::filesystem::path certificate;
  std::filesystem::path key;
  bool trusts_acl = false;
  std::string store;
  std::filesystem::path store_ca;
  std::string run_id;
};

}  // namespace fedagg::cli
