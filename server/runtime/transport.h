#pragma once

#include <memory>
#include <string>

#include "core/tensor/digest.h"
#include "core/tensor/model.h"
#include "core/update/upload_sink.h"
#include "server/coordinator/messages.h"

// The seam between the runtime and a protocol. A transport moves and decodes bytes, on threads of
// its own, and knows nothing of rounds.
namespace fedagg {

struct GlobalModel {
  SealedModel values;
  ModelVersion version;
};

// What a protocol makes of a global model, once for all its clients. Only it knows the type.
using Encoding = std::shared_ptr<const void>;
using Encoder = Encoding (*)(const GlobalModel&);

struct Instruction {
  TaskId task;
  TaskKind kind;
  ScalarMap config;
  GlobalModel model;    // If the kind carries one.
  UploadTarget target;  // For the tensors of the answer.
  Encoding encoding;    // Of that model, by the link's encoder.
};

struct Reply {
  TaskId task;
  Answer answer;
  Update update;     // With a Report for a parameters or fit task.
  Duration fetch{};  // Since the answer began to come.
};

// One client's connection. No call blocks, and any may come after the client has gone.
class Link {
 public:
  virtual ~Link() = default;

  // Fails, with the way out, if the protocol cannot carry such a model.
  virtual Status CheckFits(const SealedModel& /*model*/) const { return {}; }

  // Whether the client finds a model's tensors by name. If not, it needs a model with an order.
  virtual bool takes_names() const { return false; }

  // Null if the protocol needs none.
  virtual Encoder encoder() const { return nullptr; }

  // Comes only once the previous instruction has been answered.
  virtual void Offer(Instruction instruction) = 0;

  // Tells the client that the run is over, so that it leaves: with this model, or for this cause.
  virtual void Dismiss(Result<GlobalModel> ending) = 0;

  // The server is stopping, and may be started again. A client that can wait for that is let go.
  virtual void Suspend() {}

  // Ends the connection with an error that the client can show.
  virtual void Close(const std::string& reason) = 0;
};

enum class Direction { kSent, kReceived };

// What a transport reports to, from any thread. A connection's calls come in this order, and end
// with exactly one OnLeft.
class TransportSink {
 public:
  virtual ~TransportSink() = default;

  virtual ConnectionId OnJoined(std::shared_ptr<Link> link, std::string peer) = 0;
  virtual void OnReply(ConnectionId connection, Reply reply) = 0;
  // Again and again, for as long as a dismissed client's download of the final model goes on.
  virtual void OnStillFetching() = 0;
  virtual void OnLeft(event::Left left) = 0;

  // For each message, of whatever connection.
  virtual void OnMessage(Direction direction, size_t bytes) = 0;
};

}  // namespace fedagg
