#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "core/compress/patch_upload.h"
#include "proto/native/frame.h"
#include "proto/native/transfer.h"
#include "server/transport/channel.h"

namespace fedagg::native {

// Returns the model's version and list of tensors. The model must have values.
v1::GlobalModel Describe(const GlobalModel& model);

// Encodes the model's version and list of tensors. The values are not copied: each chunk points
// into the model.
Encoding Encode(const GlobalModel& model);

// Returns the run's error in the form that a FINISH task carries: UTF-8 of a limited length.
std::string FailureText(const Error& error);

// The error for a stalled transfer. `direction` is "upload" or "download".
Error NoProgress(std::string_view direction, Duration limit);

// One task of one client, from the Task message to the last byte of the answer. It may span several
// streams. Not thread-safe.
class TaskTransfer {
 public:
  // The stages that an answer passes before it becomes a Reply.
  enum class Stage { kUnanswered, kAwaitingSlot, kUploading, kComplete };

  explicit TaskTransfer(Task task);
  // Makes the FINISH task, which reports the end of the run and has no answer.
  explicit TaskTransfer(Result<GlobalModel> ending);

  uint64_t id() const { return static_cast<uint64_t>(task_.id); }
  v1::Task::Kind kind() const { return kind_; }
  Stage stage() const { return stage_; }
  TimePoint answered_at() const { return answered_at_; }
  bool is_fetching_final_model() const { return kind_ == v1::Task::FINISH && is_downloading(); }
  bool is_downloading() const { return downloaded_.has_value(); }
  // The model or the patch that `fetch` asks for. Its values are null if it is not on offer.
  GlobalModel SourceOf(const v1::Fetch& fetch) const;
  // In Stage::kAwaitingSlot, the caller reserves the slot through this sink.
  std::shared_ptr<const UploadSink> sink() const { return sink_; }

  // Call when the client has a new stream. Each side then repeats what it has and what it needs.
  void Restart();

  // Returns the next frame to send, if there is one. The client may have up to `window` bytes of
  // its upload in flight.
  std::optional<ServerFrame> Next(uint64_t window, bool large_chunks = false);

  // Returns an error if a download or an upload has made no progress for `limit`.
  std::optional<Error> CheckStall(TimePoint now, Duration limit) const;

  // Each method handles a message about this task. A call that fails changes nothing.
  Status OnFetch(const v1::Fetch& fetch, TimePoint now);
  Status OnChunk(const v1::Chunk& chunk, Rope data, TimePoint now);
  void OnAnswer(const v1::Answer& answer, TimePoint now);
  void OnHeartbeat(const v1::Heartbeat& heartbeat, TimePoint now);
  void OnProgress(TimePoint now) { last_progress_ = now; }
  // Reports that a large chunk was still moving at `time`. That delays a stall, but not forever.
  void OnTraffic(TimePoint time) { last_traffic_ = std::max(last_traffic_, time); }

  // Ends Stage::kAwaitingSlot. An error becomes the task's answer.
  void OnSlotReserved(Result<std::shared_ptr<Model>> slot, TimePoint now);

  // Call in Stage::kComplete. This checks every value of the update, which takes time.
  Reply TakeReply() &&;

 private:
  void FillTask(v1::Task& task) const;
  Status ParseAnswer(const v1::Answer& answer);
  Status OpenPatch(const v1::Answer& answer, const Schema& sent);
  void Refuse(Error error);
  void EndDownload();

  // The model is released early, so that a straggler does not keep it in memory.
  Task task_;
  v1::Task::Kind kind_;
  std::shared_ptr<const Schema> schema_;  // The schema of the task's model.
  std::string run_failure_;
  std::string record_hash_;
  bool task_sent_ = false;
  TimePoint last_progress_;
  TimePoint last_traffic_;

  std::optional<Sender> download_;
  // The bytes that the client has reported. Set during a download.
  std::optional<uint64_t> downloaded_;
  uint32_t downloaded_patch_ = 0;  // What those bytes are of, as in Fetch.

  Stage stage_ = Stage::kUnanswered;
  TimePoint answered_at_;
  bool answered_on_this_stream_ = false;
  Answer answer_;
  std::shared_ptr<UploadSink> sink_;
  std::shared_ptr<PatchUpload> patch_;  // Set if the answer is a patch. It writes to `sink_`.
  std::optional<Receiver> upload_;      // Writes to `patch_`, or else to `sink_`.
  std::optional<uint64_t> credit_;  // The upload's limit. Unset until Fetch is sent on this stream.
};

}  // namespace fedagg::native
