#pragma once

#include <memory>
#include <optional>

#include "core/base/address.h"
#include "server/transport/grpc/credentials.h"
#include "server/transport/grpc/reception.h"

namespace fedagg {

struct ListenOptions {
  Address address{"127.0.0.1", 8080};  // Port 0 takes a free one.
  std::optional<TlsFiles> tls;
  StreamLimits limits;
  size_t max_connections = 1;  // As in DoorPolicy.
  size_t max_handshakes = 1;
  // A long link needs them, but gRPC fills a stream's window of some 4 MiB whether or not we read.
  bool wide_windows = true;
  Duration stranger_timeout = std::chrono::seconds(30);
  // A peer that is silent for three times this is dropped. gRPC answers pings itself, so a client
  // may train for any length of time.
  Duration keepalive = std::chrono::minutes(1);
};

// The gRPC server, with a service for each protocol and the standard one for health. Destroying it
// ends every connection, after which the sink hears no more.
class Listener {
 public:
  // `gate` and `sink` must outlive it.
  static Result<std::unique_ptr<Listener>> Start(const ListenOptions& options, Gate& gate,
                                                 TransportSink& sink);

  virtual ~Listener() = default;

  // With the port that was really taken.
  virtual const Address& address() const = 0;
};

}  // namespace fedagg
