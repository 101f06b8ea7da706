#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/mqtt/connection.h"
#include "core/s3/bucket.h"
#include "proto/mqtt/topics.h"
#include "server/access/gate.h"
#include "server/runtime/budget.h"

namespace fedagg::mqtt {

struct Services {
  Account broker;
  s3::Bucket store;
  Topics topics;
  bool checks_acl = true;
};

// Takes clients through a broker and a store. Destroying it ends their streams, after which the
// sink hears no more, and removes the run's objects.
class Adapter {
 public:
  // Stops the run for this cause, so that it can be resumed. It is called at most once.
  using StopRun = std::function<void(std::string)>;

  // Fails if either will not have us or is not there in time, if the broker lets all its users into
  // the run, or if another server has the run id. A broker that is lost later is dialled for as
  // long as the run lasts. `gate` and `sink` must outlive it.
  static Result<std::unique_ptr<Adapter>> Start(Services services, Duration stall_timeout,
                                                std::optional<MemoryBudget> budget, Gate& gate,
                                                TransportSink& sink, StopRun stop_run,
                                                const std::stop_token& stop);

  virtual ~Adapter() = default;

  // Leaves word of the run's end at the broker, for clients that are away. Only those that joined
  // are sent a link to the model.
  virtual void Announce(const Result<GlobalModel>& ending, Duration patience,
                        const std::stop_token& stop) = 0;
};

}  // namespace fedagg::mqtt
