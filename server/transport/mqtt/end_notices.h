#pragma once

#include <memory>
#include <stop_token>

#include "server/transport/mqtt/mqtt_context.h"
#include "server/transport/mqtt/stream_table.h"

namespace fedagg::mqtt {

// Reports the end of a run to clients that are away, through retained messages at the broker. The
// common notice says only how the run ended. A client that joined and has not said goodbye may also
// get a notice on its own topic, with a link to the final model.
//
// Call the methods on the thread that runs the server, not on the loop.
class EndNotices {
 public:
  EndNotices(const MqttContext& context, const StreamTable& streams)
      : context_(context), streams_(streams) {}

  // Removes the common notice that an earlier run with this run id has left.
  void WithdrawEarlier() const;

  // Waits up to `timeout` for the model's upload, and up to `timeout` again for the broker.
  void Publish(const Result<GlobalModel>& ending, Duration timeout, const std::stop_token& stop);

  // The object that the notices link to, which must stay in the store. Null if there is none.
  const StoredObject* final_model() const { return final_model_.get(); }

 private:
  bool ShouldLinkModel() const;
  void AddModel(const GlobalModel& model, v1::Notice& notice, const std::stop_token& stop);
  void PublishPerClient(v1::Down down) const;  // This method runs on the loop.

  const MqttContext context_;
  const StreamTable& streams_;
  std::shared_ptr<const StoredObject> final_model_;
};

}  // namespace fedagg::mqtt
