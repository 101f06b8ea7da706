#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "client/sdk/model_download.h"
#include "core/base/scalar.h"
#include "core/secure/messages.h"
#include "core/tensor/digest.h"
#include "proto/native/frame.h"
#include "proto/native/transfer.h"

namespace fedagg::sdk {

// Identifies the work that a task asks for. Tasks with equal keys ask for the same work, even if
// their ids differ or the server restarted between them.
struct TaskKey {  // NOLINT(clang-analyzer-core.uninitialized.Assign): it misreads std::optional.
  v1::Task::Kind kind = v1::Task::UNKNOWN;
  ScalarMap config;
  std::optional<ModelVersion> version;
  ScalarMap app;
  std::string run_failure;  // For FINISH: why the run failed, or empty if it completed.
  std::string record_hash;  // For FINISH.
  std::string secure;       // The task's SecureRequest, serialised. Empty if it has none.

  // Here a NaN in the configuration equals a NaN, unlike in a comparison of doubles.
  bool operator==(const TaskKey& other) const;
};

// A task that is ready for the user's code.
struct Job {
  TaskKey key;
  std::shared_ptr<Model> model;  // Only a fit without `format` and `secure` may change it.
  // Set if a fit may answer with a patch from `model`.
  std::optional<PatchFormat> format;
  std::optional<secure::Request> secure;
};

// The result of a job.
struct Outcome {
  v1::Answer answer;  // The task id and the tensor list are filled in when it is sent.
  std::shared_ptr<const Model> model;
};

// Makes the outcome of a failed task. The server will see the error's text.
Outcome Failure(const Error& error);

// The client's side of the native protocol. It has no threads, sockets or clock, and is not
// thread-safe. After a broken connection, a transfer continues from the same byte. After a restart
// of the server, finished work is sent again and not repeated.
class ClientProtocol {
 public:
  explicit ClientProtocol(bool wants_final_model) : wants_final_model_(wants_final_model) {}

  // Handles one message. After an error, the caller must replace the stream.
  Status OnMessage(const native::ServerFrame& frame);

  // Returns the next frame to send, if there is one.
  std::optional<native::ClientFrame> Next();
  native::ClientFrame Heartbeat() const;

  // Returns the next job for the user's code, if there is a job. Call Complete after each job,
  // except a job of kind FINISH, which is the end of the run.
  std::optional<Job> TakeJob();
  void Complete(Outcome outcome);

  // Queues a goodbye. Next returns no other message after this call.
  void Leave();

  bool has_message() const;  // Whether Next would return a frame.
  bool has_job() const { return open_task_ && open_task_->ready; }
  std::shared_ptr<const Model> answered_model() const {
    return open_task_ && open_task_->answer ? open_task_->answer->model : nullptr;
  }
  bool busy() const { return running_.has_value(); }
  bool has_left() const { return left_; }

 private:
  // The server's current task. It stays open until its receipt arrives.
  struct OpenTask {
    uint64_t id;
    TaskKey key;
    bool ready = false;  // True if TakeJob may return this task.
    std::optional<Outcome> answer;
    std::optional<native::Sender> upload;
    uint64_t credit = 0;
    std::optional<secure::Request> secure;
  };

  // The last job's result, kept in case the server asks for the same work again.
  struct CachedResult {
    TaskKey key;
    Outcome outcome;

    // True if the server has sent a receipt since it last started. If that server sends the same
    // task again, it wants the work to be done again.
    bool acknowledged = false;
  };

  bool IsOpen(uint64_t task) const { return open_task_ && open_task_->id == task; }
  void OnWelcome(const v1::Welcome& welcome);
  Status OnTask(const v1::Task& task);
  Status FetchModel(const v1::GlobalModel& model);
  Status OnChunk(const v1::Chunk& chunk, Rope data);
  void OnReceipt(const v1::Receipt& receipt);
  void MarkReady();
  void QueueFetch(v1::Fetch fetch);
  void QueueAnswer(const Outcome& outcome);

  const bool wants_final_model_;
  std::deque<v1::ClientMessage> outbox_;
  std::optional<OpenTask> open_task_;
  bool left_ = false;

  ModelDownload download_;
  std::optional<TaskKey> running_;
  std::optional<CachedResult> cached_;

  // Sent if the server asks for properties while the user's code is busy.
  std::optional<Outcome> properties_;
};

}  // namespace fedagg::sdk
