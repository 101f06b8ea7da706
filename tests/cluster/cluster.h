#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <list>
#include <string>

#include "client/client.h"
#include "server/server.h"
#include "tests/cluster/network.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {

// Starts from zeros. In each fit it adds `step` times 1, 2 or 3 to each weight, and 1 to a counter.
struct Site final : Client {
  Result<Model> Parameters() override;
  Result<FitResult> Fit(Model model, const ScalarMap& config) override;
  Result<Evaluation> Evaluate(const Model& model, const ScalarMap& config) override;

  float step = 1;
  size_t weights = 5;
  std::function<void(int64_t round, Model& trained)> after_fit;
  Meddler meddler;

  std::atomic<int> fits = 0;
  std::vector<uint64_t> models_seen;  // Their rounds, with 1,000 added for the final one.
  std::future<Status> outcome;
};

// A real server and real clients of the SDK, on a Network.
class Cluster {
 public:
  ~Cluster() { leaving_ = true; }

  // The next Serve starts it, as a, b, c, ...
  Site& Add(float step);

  // Runs a server to its end, resuming what the folder holds.
  Status Serve();
  void Abort() { server_.load()->Abort("stopped"); }

  bool has_served() const { return server_ != nullptr; }
  Server& server() { return *server_; }  // While it serves.

  // Whether every site ends well.
  bool SitesSucceed();

  std::filesystem::path path() const { return folder_.path() / "run"; }
  SealedModel FinalModel() const;
  std::string Records() const { return Contents(path() / "rounds.jsonl"); }

  RunPlan plan{.rounds = 2};  // Serve waits for every site.
  PipelineSpec method;
  std::optional<MemoryBudget> budget;
  Duration stall_timeout = std::chrono::seconds(60);
  std::function<void(std::string_view)> print = [](std::string_view) {};
  std::optional<uint64_t> resumed_after;  // By the last Serve.
  std::string metrics;                    // At its end.

 private:
  void StartSites();

  TemporaryFolder folder_;
  Network network_;
  std::atomic<Server*> server_ = nullptr;
  std::atomic<bool> leaving_ = false;
  std::list<Site> sites_;
};

}  // namespace fedagg
