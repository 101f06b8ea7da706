#pragma once

#include <memory>
#include <optional>

#include "proto/native/transfer.h"
#include "server/transport/channel.h"

namespace fedagg::native {

// The announcement of a model, whose chunks are cut from it as they are sent.
Encoding Encode(const GlobalModel& model);

Error NoProgress(std::string_view transfer, Duration limit);

// One task of one client, from its announcement to the last byte of its answer, over however many
// streams that takes.
class TaskTransfer {
 public:
  // What an answer still needs before it is a Reply.
  enum class Stage { kUnanswered, kAwaitingRoom, kUploading, kComplete };

  explicit TaskTransfer(Task instruction);
  // The end of the run, which has no answer.
  explicit TaskTransfer(Result<GlobalModel> ending);

  uint64_t id() const { return static_cast<uint64_t>(instruction_.task); }
  v1::Task::Kind kind() const { return kind_; }
  Stage stage() const { return stage_; }
  TimePoint answered() const { return answered_; }
  bool is_fetching_final_model() const { return kind_ == v1::Task::FINISH && downloaded_; }
  const GlobalModel& model() const { return instruction_.model; }
  // In Stage::kAwaitingRoom, to reserve the room with.
  std::shared_ptr<const UploadSink> sink() const { return sink_; }

  // For a new stream, on which each side says again what it has and needs.
  void Restart();

  // Whether there is something to send. The client may upload `window` bytes ahead of us.
  bool Next(uint64_t window, v1::ServerMessage& message);

  // Why a transfer that has made no progress for `limit` is given up; nothing if it need not be.
  std::optional<Error> Stalled(TimePoint now, Duration limit) const;

  // Each is for a message with this task's id. An error changes nothing.
  Status OnFetch(const v1::Fetch& fetch, TimePoint now);
  Status OnChunk(const v1::Chunk& chunk, TimePoint now);
  void OnAnswer(const v1::Answer& answer, TimePoint now);
  void OnHeartbeat(const v1::Heartbeat& heartbeat, TimePoint now);
  void OnProgress(TimePoint now) { progressed_ = now; }

  // Ends Stage::kAwaitingRoom.
  void OnRoom(Result<std::shared_ptr<Model>> room, TimePoint now);

  // Once it is complete. This checks every value, which takes time.
  Reply TakeReply() &&;

 private:
  void Announce(v1::Task& task) const;
  Status Examine(const v1::Answer& answer);
  void Refuse(Error error);
  void EndDownload();

  Task instruction_;  // Its model is dropped as soon as may be: a straggler must not pin it.
  v1::Task::Kind kind_;
  std::shared_ptr<const Schema> schema_;  // Of that model.
  std::string run_failure_;
  bool announced_ = false;
  TimePoint progressed_;

  std::optional<Sender> download_;
  std::optional<uint64_t> downloaded_;  // As the client last said, while it is fetching.

  Stage stage_ = Stage::kUnanswered;
  TimePoint answered_;
  bool answered_on_this_stream_ = false;
  Answer answer_;
  std::shared_ptr<UploadSink> sink_;
  std::optional<Receiver> upload_;  // Writes to the sink.
  std::optional<uint64_t> credit_;  // Nothing until this stream has had the Fetch.
};

}  // namespace fedagg::native
