#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "core/base/clock.h"
#include "core/base/scalar.h"
#include "core/tensor/model.h"

// The C++ SDK: implement Client, and give it to RunClient. docs/client.md has an example.
namespace fedagg {

struct FitResult {
  Model model;
  int64_t examples;
  ScalarMap metrics;
};

struct Evaluation {
  double loss;
  int64_t examples;
  ScalarMap metrics;
};

// What a client returns for a kind of task that it has no code for.
inline Error Unimplemented() { return {"not implemented", ErrorCode::kUnimplemented}; }

// What a client does when the server asks. Calls come one at a time, on the thread in RunClient. An
// error or an exception fails the task, and the client goes on to the next. Its text is logged
// here. The server is told only an exception's type, unless `share_errors` or MayShare allows more.
class Client {
 public:
  virtual ~Client() = default;

  // These are added to the machine's hardware properties, and override them.
  virtual Result<ScalarMap> Properties() { return ScalarMap(); }

  // The model that a run starts from, if this client is the strongest.
  virtual Result<Model> Parameters() { return Unimplemented(); }

  // `model` is the global one, and is the client's to train in place and return. It has no
  // tensors in round one if no client had Parameters. Return Unimplemented() to only evaluate.
  virtual Result<FitResult> Fit(Model model, const ScalarMap& config) = 0;

  virtual Result<Evaluation> Evaluate(const Model& /*model*/, const ScalarMap& /*config*/) {
    return Unimplemented();
  }

  // Whether the server may read the text of this error, with which a task has just failed.
  virtual bool MayShare(const Error& /*error*/) const { return false; }
};

struct ModelInfo {
  uint64_t round;  // That made the model; 0 for the initial one.
  bool is_final;
};

struct ClientOptions {
  std::string server = "127.0.0.1:8080";  // Or a broker's mqtt://HOST:PORT or mqtts://HOST:PORT.
  std::string name;  // Empty for that of the credential, or else one of the server's choosing.

  // Any of the files turns TLS on, as `tls` does. Without a `ca`, the system's are trusted.
  bool tls = false;
  std::filesystem::path ca;
  std::filesystem::path certificate;
  std::filesystem::path key;
  std::string token;
  bool insecure = false;  // Lets the token go to another machine without TLS.

  // Set it if the client finds tensors by name, not by position. Only then is it given a model that
  // came from a checkpoint with no recorded order.
  bool named = false;

  // How long to try for: at first, and after losing the server. Time spent on a task is not
  // counted.
  Duration connect_timeout = std::chrono::minutes(1);
  Duration reconnect_timeout = std::chrono::hours(1);

  // Gets each global model that a task brings, before the task, and the final one at the end of a
  // run that completed. An exception is logged; it fails a `fedagg ctl sync`, and for the final
  // model RunClient.
  std::function<void(const Model&, ModelInfo)> on_model;

  // Asked between tasks, ten times a second. False makes the client leave at once.
  std::function<bool()> keep_going;

  // Through a broker, a name and the server's run id are required, and the files above are for the
  // broker. docs/mqtt.md has the rest.
  std::string run_id;
  std::string mqtt_password;
  std::string s3;  // The only store to use. With AWS_* keys set, the client signs for itself.
  std::filesystem::path s3_ca;

  // Sends the server the whole text of an error or exception that fails a task. That text may quote
  // the site's data or paths, and the server shows it to others.
  bool share_errors = false;
};

// Fails for options that RunClient would refuse before it dials.
Status CheckOptions(const ClientOptions& options);

// Serves `client` until the server says that the run is over, or `keep_going` that it should leave.
// A cut connection is dialled again, and so is a server that restarts. An error's code tells
// kUnreachable, kTurnedAway and kRunFailed from the rest.
Status RunClient(const ClientOptions& options, Client& client);

}  // namespace fedagg
