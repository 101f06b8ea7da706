#pragma once

#include <optional>
#include <string>

#include "client/client.h"
#include "core/net/mqtt/connection.h"
#include "core/net/s3/bucket.h"
#include "proto/mqtt/envelope.pb.h"
#include "proto/mqtt/topics.h"

namespace fedagg::sdk {

// How a client gets at the store.
struct StoreAccess {
  // It may wait for the client's own keys.
  Result<s3::Request> RequestFor(const std::string& method, const v1::Link& link,
                                 const std::stop_token& stop) const;

  std::optional<s3::Bucket> bucket;  // Without one, any link that the server gives will do.
  // The same with the keys of the site's profile or web identity. Those may be meant for other
  // work, so they are used, and their faults are told, only for a link that is outside `bucket`.
  Result<s3::Bucket> bucket_with_site_keys = Error{};
  std::filesystem::path ca;
  bool insecure = false;  // Lets models go to another machine without TLS.
};

// A client's options for a broker and a store, once they have been checked.
struct MqttRoute {
  static Result<MqttRoute> From(const ClientOptions& options);

  mqtt::Account account;
  mqtt::Topics topics;
  StoreAccess store;
  std::string name;
  std::string token;
  bool wants_final_model;
  bool share_errors;
};

}  // namespace fedagg::sdk
