#pragma once

#include <optional>
#include <string>

#include "client/client.h"
#include "core/net/mqtt/connection.h"
#include "core/net/s3/bucket.h"
#include "proto/mqtt/envelope.pb.h"
#include "proto/mqtt/topics.h"

namespace fedagg::sdk {

// How a client reaches the object store.
struct StoreAccess {
  // Turns a link from the server into a request, or fails if this client must not use the link. It
  // may block while it fetches the client's own keys.
  Result<s3::Request> RequestFor(const std::string& method, const v1::Link& link,
                                 const std::stop_token& stop) const;

  // The only bucket to use. Without it, the client accepts any link from the server.
  std::optional<s3::Bucket> bucket;

  // The same bucket, with the keys of the site's profile or web identity. Those keys may be meant
  // for other work. So they are used, and their errors are reported, only for a link that is
  // outside `bucket`.
  Result<s3::Bucket> bucket_with_site_keys = Error{};
  std::filesystem::path ca;
  bool insecure = false;  // Allows sending models to another machine without TLS.
};

// A client's checked options for a broker and a store.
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
