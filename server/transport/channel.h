#pragma once

#include <any>
#include <memory>
#include <string>

#include "core/compress/patch_set.h"
#include "core/tensor/digest.h"
#include "core/tensor/model.h"
#include "core/update/upload_sink.h"
#include "server/coordinator/messages.h"

// How the runtime and a transport talk about one client.
namespace fedagg {

struct GlobalModel {
  SealedModel values;
  ModelVersion version;
  std::shared_ptr<const PatchSet> patches;  // Null unless the run has a codec or frozen tensors.
  std::string record_hash;  // The last hash of the audit log. Only the final model has it.
};

// A global model in a protocol's own form. The runtime makes it once for all the protocol's
// clients.
using Encoding = std::any;
using Encoder = Encoding (*)(const GlobalModel&);

struct Task {
  TaskId id;
  TaskKind kind;
  ScalarMap config;
  ScalarMap app;        // Settings for a client that runs a Flower app.
  GlobalModel model;    // Set if this kind of task carries a model.
  UploadTarget target;  // Where the tensors of the answer go. Open an UploadSink with it.
  Encoding encoding;    // The model as the channel's encoder made it.
  std::shared_ptr<const secure::Request> secure;  // Set for kSecure, and for a secure round's fit.
};

struct Reply {
  TaskId task;
  Answer answer;
  Update update;     // Set if the answer is a TaskResponse that has tensors.
  Duration fetch{};  // How long the answer took to arrive, from its first byte.
};

// One client's connection. No method may block, and any may be called after the client has left.
class ClientChannel {
 public:
  virtual ~ClientChannel() = default;

  // Fails if the protocol cannot carry this model. The error says what the user can do.
  virtual Status CheckFits(const SealedModel& /*model*/) const { return {}; }

  // Whether the client finds tensors by name. If it does not, it needs a model that has an order.
  virtual bool takes_names() const { return false; }

  // Whether the client can use a model's patches. If it cannot, it always gets the exact model.
  virtual bool compresses() const { return false; }

  // Null if the protocol needs no encoding.
  virtual Encoder encoder() const { return nullptr; }

  // Called only after the previous task has been answered.
  virtual void SendTask(Task task) = 0;

  // Tells the client that the run is over, with the final model or the error. The client then
  // leaves.
  virtual void SendRunEnd(Result<GlobalModel> ending) = 0;

  // The server is stopping and may be started again. Disconnect a client that will reconnect then.
  virtual void Suspend() {}

  // Ends the connection with an error that the client can show.
  virtual void Close(const std::string& reason) = 0;
};

struct PeerInfo {
  std::string address;  // For the log.

  // The name that the Authenticator gave this client. If it is empty, the client may name itself in
  // its properties.
  std::string name;

  std::string credential;  // See Identity::credential.

  std::optional<secure::ClientTerms> masking;  // Set if it can take part in secure aggregation.
};

enum class Direction { kSent, kReceived };

// What a transport reports to. Any thread may call it. For each connection, OnJoined comes first
// and exactly one OnLeft comes last.
class TransportSink {
 public:
  virtual ~TransportSink() = default;

  // The server may call the channel before this returns. So hold the channel's mutex until you have
  // stored the id.
  virtual ConnectionId OnJoined(std::shared_ptr<ClientChannel> channel, PeerInfo peer) = 0;
  virtual void OnReply(ConnectionId connection, Reply reply) = 0;
  virtual void OnLeft(event::Left left) = 0;

  // Call repeatedly while a client downloads the final model, so that the server waits for it.
  virtual void OnStillFetching() = 0;

  // Call for each message of any connection. It feeds the metrics.
  virtual void OnMessage(Direction direction, size_t bytes) = 0;
};

}  // namespace fedagg
