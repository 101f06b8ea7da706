#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "core/base/scalar.h"
#include "core/tensor/digest.h"
#include "proto/native/transfer.h"

namespace fedagg::sdk {

// What a task asks for. It is the same work under any id, from any start of the server.
struct TaskKey {  // NOLINT(clang-analyzer-core.uninitialized.Assign): it misreads std::optional.
  v1::Task::Kind kind = v1::Task::UNKNOWN;
  ScalarMap config;
  std::optional<ModelVersion> version;
  std::string run_failure;  // With FINISH.

  // Unlike doubles, it takes a NaN in the configuration to equal itself.
  bool operator==(const TaskKey& other) const;
};

struct Job {
  TaskKey key;
  std::shared_ptr<Model> model;  // For a fit, the only handle.
};

struct Outcome {
  v1::Answer answer;  // Less its task and tensors.
  std::shared_ptr<const Model> model;
};

Outcome Failure(const Error& error);

// The client's side of the protocol, without threads, sockets or a clock. It loses no byte of a
// transfer to a cut, and no finished work to a server that restarts.
class ClientProtocol {
 public:
  explicit ClientProtocol(bool wants_final_model) : wants_final_model_(wants_final_model) {}

  // After an error the stream must be replaced.
  Status OnMessage(const v1::ServerMessage& message);

  // Whether there is something to send.
  bool Next(v1::ClientMessage& message);
  v1::ClientMessage Heartbeat() const;

  // What the user's code is to do now, if anything. Complete follows each, but for the end of the
  // run, which is a job of kind FINISH.
  std::optional<Job> TakeJob();
  void Complete(Outcome outcome);

  // Says goodbye, and nothing after.
  void Leave();

  bool has_job() const { return open_task_ && open_task_->ready; }
  std::shared_ptr<const Model> answered_model() const {
    return open_task_ && open_task_->answer ? open_task_->answer->model : nullptr;
  }
  bool busy() const { return running_.has_value(); }
  bool has_left() const { return left_; }

 private:
  struct OpenTask {
    uint64_t id;
    TaskKey key;
    bool ready = false;  // To be taken as a job.
    std::optional<Outcome> answer;
    std::optional<native::Sender> upload;
    uint64_t credit = 0;
  };
  struct CachedResult {
    TaskKey key;
    Outcome outcome;
    bool acknowledged =
        false;  // By this start of the server, so if it asks again it wants new work.
  };

  bool IsOpen(uint64_t task) const { return open_task_ && open_task_->id == task; }
  void OnWelcome(const v1::Welcome& welcome);
  Status OnTask(const v1::Task& task);
  Status FetchModel(const v1::GlobalModel& model);
  Status OnChunk(const v1::Chunk& chunk);
  void OnReceipt(const v1::Receipt& receipt);
  void MarkReady();
  void QueueFetch(uint64_t offset);
  void QueueAnswer(const Outcome& outcome);

  const bool wants_final_model_;
  std::deque<v1::ClientMessage> outbox_;
  std::optional<OpenTask> open_task_;
  bool left_ = false;

  struct Download {
    std::shared_ptr<Model> model;
    native::Receiver receiver{model};
  };

  std::optional<Download> download_;  // Of the latest global model, whole or in part.
  ModelVersion version_;

  std::optional<TaskKey> running_;
  std::optional<CachedResult> cached_;
  std::optional<Outcome> properties_;  // For a server that asks while the user's code is busy.
};

}  // namespace fedagg::sdk
