#pragma once

#include <cstdint>
#include <functional>

#include "core/concurrency/blocking_queue.h"
#include "core/concurrency/thread_pool.h"
#include "proto/mqtt/topics.h"
#include "server/auth/authenticator.h"
#include "server/transport/mqtt/broker_connection.h"
#include "server/transport/mqtt/model_object_store.h"

namespace fedagg::mqtt {

// What the parts of the MQTT transport share. Everything here outlives those parts.
struct MqttContext {
  // Runs `job` on the loop, and waits for it. Do not call this on the loop.
  void RunOnLoop(const std::function<void()>& job) const {
    BlockingQueue<bool> done;
    loop.Post([&] {
      job();
      done.Post(true);
    });
    done.Take();
  }

  ThreadPool& loop;  // One thread. It runs all handlers of the transport, so they need no locks.
  BrokerConnection& broker;
  ModelObjectStore& objects;
  const Topics& topics;
  Authenticator& authenticator;
  TransportSink& sink;
  uint64_t started;  // When this server started, in microseconds since 1970.
};

}  // namespace fedagg::mqtt
