#pragma once

#include "core/net/mqtt/connection.h"
#include "core/net/s3/bucket.h"
#include "proto/mqtt/topics.h"
#include "server/config/server_config.h"

namespace fedagg::mqtt {

// The broker and the store of a run, with their credentials.
struct MqttConfig {
  // Checks the options and reads the files that they name. Fails if either service is on another
  // machine and does not use TLS, unless `insecure` is set.
  static Result<MqttConfig> Resolve(const BrokerOptions& options, bool insecure);

  Account broker;
  s3::Bucket store;
  Topics topics;
  bool checks_acl = true;
};

}  // namespace fedagg::mqtt
