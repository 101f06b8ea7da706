#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "core/base/clock.h"
#include "core/base/scalar.h"
#include "core/tensor/model.h"

// The C++ SDK. Derive a class from Client, and pass an object of it to RunClient. docs/client.md
// has an example.
namespace fedagg {

// The result of training on this client's data.
struct FitResult {
  Model model;
  int64_t examples;
  ScalarMap metrics;
};

// The result of evaluating the global model on this client's data.
struct Evaluation {
  double loss;
  int64_t examples;
  ScalarMap metrics;
  bool has_loss = true;  // Set it to false if the evaluation has only metrics.
};

// Return this error from a method of Client if the client does not do that kind of task.
inline Error Unimplemented() { return {"not implemented", ErrorCode::kUnimplemented}; }

// Your training code. Each method handles one kind of task from the server. The methods are called
// one at a time, on the thread that called RunClient.
//
// If a method returns an error or throws, that task fails and the client waits for the next task.
// The client logs the error's full text. The server learns only the type of an exception, unless
// `share_errors` or MayShare allows the text to be sent.
class Client {
 public:
  virtual ~Client() = default;

  // Returns properties to report to the server. They are added to the machine's hardware
  // properties, and replace any that have the same key.
  virtual Result<ScalarMap> Properties() { return ScalarMap(); }

  // Returns the initial model. A server that needs an initial model asks its strongest client.
  virtual Result<Model> Parameters() { return Unimplemented(); }

  // Trains on this client's data. `model` is the global model. The client owns it, so it may train
  // the model in place and return it. In round one the model has no tensors if no client implements
  // Parameters. A client that only evaluates returns Unimplemented().
  virtual Result<FitResult> Fit(Model model, const ScalarMap& config) = 0;

  // Evaluates the global model on this client's data.
  virtual Result<Evaluation> Evaluate(const Model& /*model*/, const ScalarMap& /*config*/) {
    return Unimplemented();
  }

  // Called with the error that has just failed a task. Return true to send its text to the server.
  virtual bool MayShare(const Error& /*error*/) const { return false; }

  // The last two methods are for a client that runs a Flower app. docs/protocol.md describes their
  // values.

  // Called before each task with the app's settings. They are empty if the server has no app.
  virtual void OnAppSettings(const ScalarMap& /*settings*/) {}

  // Returns the plan of the app's ServerApp.
  virtual Result<ScalarMap> Plan() { return Unimplemented(); }
};

// Describes a global model that is passed to `on_model`.
struct ModelInfo {
  uint64_t round;  // The round that produced the model, or 0 for the initial model.
  bool is_final;
  // With the final model: the last hash of the run's audit log, for `fedagg verify --hash`.
  std::string record_hash;
};

struct ClientOptions {
  // The server's HOST:PORT, or a broker's mqtt://HOST:PORT or mqtts://HOST:PORT.
  std::string server = "127.0.0.1:8080";

  // This client's name. If it is empty, the client takes the name of its credential. Without a
  // credential, the server chooses a name.
  std::string name;

  // TLS is used if `tls` is true or any of the three files is set. Without `ca`, the client trusts
  // the system's certificate authorities.
  bool tls = false;
  std::filesystem::path ca;
  std::filesystem::path certificate;
  std::filesystem::path key;
  std::string token;
  bool insecure = false;  // Allows sending the token to another machine without TLS.

  // Set this if the client finds tensors by name, not by position. A model from a checkpoint that
  // records no tensor order is sent only to such clients.
  bool named = false;

  // How long to keep trying to connect: at the start, and after losing the server. Time spent on a
  // task does not count.
  Duration connect_timeout = std::chrono::minutes(1);
  Duration reconnect_timeout = std::chrono::hours(1);

  // Called with each global model that comes with a task, before the task runs. Also called with
  // the final model if the run completes.
  //
  // An exception is logged. It also fails a `fedagg ctl sync`. An exception for the final model
  // makes RunClient fail.
  std::function<void(const Model&, const ModelInfo&)> on_model;

  // Called between tasks, ten times a second. If it returns false, the client leaves at once.
  std::function<bool()> keep_going;

  // Settings for connecting through a broker; see docs/mqtt.md. `name` and the server's `run_id`
  // are then required, and the TLS files above apply to the broker.
  std::string run_id;
  std::string mqtt_password;

  // If this is set, the client uses no other store. If the AWS_* keys are set too, the client signs
  // its own requests.
  std::string s3;

  std::filesystem::path s3_ca;

  // Sends the server the full text of an error or exception that fails a task. The text may quote
  // the site's data or paths, and the server shows it to other people.
  bool share_errors = false;

  // A client takes part in secure aggregation whenever the server has it. If `secure_aggregation`
  // is set, it also refuses to train without it. A `min_cohort` implies that, and the client then
  // does not help to unmask a sum of fewer clients. docs/privacy.md says what this protects.
  bool secure_aggregation = false;
  size_t min_cohort = 0;
};

// Checks the options as RunClient does before it connects.
Status CheckOptions(const ClientOptions& options);

// Connects to the server and passes its tasks to `client`. Returns when the server ends the run, or
// when `keep_going` returns false. If the connection breaks or the server restarts, the client
// reconnects.
//
// These error codes have a special meaning:
// - kUnreachable: no server answered in time.
// - kTurnedAway: the server refused this client, or their TLS settings do not match.
// - kRunFailed: the server ended the run without completing it.
Status RunClient(const ClientOptions& options, Client& client);

}  // namespace fedagg
