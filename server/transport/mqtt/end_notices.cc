#include "server/transport/mqtt/end_notices.h"

#include "core/concurrency/deadline.h"
#include "core/concurrency/sleep.h"
#include "core/log/log.h"
#include "proto/mqtt/envelope.h"
#include "server/transport/native/task_transfer.h"

namespace fedagg::mqtt {
namespace {

constexpr auto kNoticeLifetime = std::chrono::days(7);  // The longest that S3 allows for a link.
constexpr size_t kMaxBytesOfClientNotices = size_t{16} << 20;

}  // namespace

void EndNotices::WithdrawEarlier() const {
  context_.RunOnLoop(
      [this] { context_.broker.Publish({context_.topics.ToAll(), "", /*retained=*/true}); });
}

void EndNotices::Publish(const Result<GlobalModel>& ending, Duration timeout,
                         const std::stop_token& stop) {
  v1::Down common;
  common.set_started(context_.started);
  v1::Task& task = *common.mutable_notice()->mutable_task();
  task.set_kind(v1::Task::FINISH);
  if (!ending.ok()) task.set_failure(native::FailureText(ending.error()));
  if (ending.ok()) task.set_record_hash(ending->record_hash);
  v1::Down per_client = common;
  if (ending.ok() && ending->values != nullptr && ShouldLinkModel()) {
    AddModel(*ending, *per_client.mutable_notice(), Deadline(timeout, stop).token());
  }
  BrokerConnection& broker = context_.broker;
  const Deadline deadline(timeout, stop);
  while (!broker.is_connected() && Sleep(kReconnectInterval, deadline.token()).ok()) {
  }
  if (!broker.is_connected())
    return LogWarning("the broker is away, so clients that are too will not hear of the end");
  context_.RunOnLoop([&] {
    broker.Publish({context_.topics.ToAll(), ToJson(common), /*retained=*/true});
    if (per_client.notice().has_download()) PublishPerClient(per_client);
  });
}

// A retained message cannot ask its reader for a token. So a run with a roster leaves no link.
bool EndNotices::ShouldLinkModel() const {
  bool should_link = false;
  context_.RunOnLoop([&] {
    should_link = context_.authenticator.allows_anonymous() && context_.broker.limits().retains &&
                  !streams_.unfinished_clients().empty();
  });
  return should_link;
}

void EndNotices::AddModel(const GlobalModel& model, v1::Notice& notice,
                          const std::stop_token& stop) {
  using UploadResult = ModelObjectStore::UploadResult;
  // The queue is shared, because the upload may end after this function has stopped waiting.
  const auto uploaded = std::make_shared<BlockingQueue<UploadResult>>();
  context_.RunOnLoop([&] {
    context_.objects.UploadOnce("model", model,
                                [uploaded](const UploadResult& object) { uploaded->Post(object); });
  });
  const UploadResult object =
      uploaded->Take(stop).value_or(Fail("it was not waited for any longer"));
  if (!object.ok())
    return LogWarning("the final model is not in the store: {}", object.error().message);
  final_model_ = *object;
  *notice.mutable_task()->mutable_model() = native::Describe({model.values, model.version});
  *notice.mutable_download() = context_.objects.DownloadOf(*final_model_, kNoticeLifetime);
}

// A notice cannot be sent in parts, because a topic retains only one message. So the list of
// tensors is left out if it does not fit a packet, or if all its copies would burden the broker.
void EndNotices::PublishPerClient(v1::Down down) const {
  const std::string whole = ToJson(down);
  down.mutable_notice()->mutable_task()->mutable_model()->clear_tensors();
  down.mutable_notice()->set_omits_tensors(true);
  const std::string brief = ToJson(down);
  const auto& clients = streams_.unfinished_clients();
  const bool is_total_small = whole.size() * clients.size() <= kMaxBytesOfClientNotices;
  for (const auto& [name, stream] : clients) {
    const std::string topic = context_.topics.To(name);
    const bool fits =
        is_total_small && whole.size() <= context_.broker.limits().MaxPayloadBytes(topic);
    context_.broker.Publish({topic, fits ? whole : brief, /*retained=*/true, kNoticeLifetime});
  }
}

}  // namespace fedagg::mqtt
