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

// A client whose model starts as zeros. Each fit adds `step` times 1, 2 or 3 to each weight, and
// adds 1 to a counter.
struct Site final : Client {
  Result<Model> Parameters() override;
  Result<FitResult> Fit(Model model, const ScalarMap& config) override;
  Result<Evaluation> Evaluate(const Model& model, const ScalarMap& config) override;

  float step = 1;
  size_t weights = 5;
  int64_t examples = 1;
  bool demands_secure_aggregation = false;
  size_t min_cohort = 0;
  std::function<void(int64_t round, Model& trained)> after_fit;
  Interceptor interceptor;

  std::atomic<bool> is_leaving = false;  // Set it to make the site stop.
  std::atomic<int> fits = 0;
  std::vector<uint64_t> models_seen;  // The round of each model. The final model has 1,000 added.
  std::future<Status> outcome;
};

// A real server and real clients of the SDK, on a Network.
class Cluster {
 public:
  ~Cluster() { leaving_ = true; }

  // Adds a site, which the next call of Serve starts. The sites are named a, b, c and so on.
  Site& Add(float step);

  Site& site(size_t index) { return *std::next(sites_.begin(), static_cast<ptrdiff_t>(index)); }

  // Runs a server to its end, resuming what the folder holds.
  Status Serve();
  void Abort() { server_.load()->Interrupt("stopped", RunState::kFailed); }

  Server& server() { return *server_; }  // Valid only during Serve.

  // Whether every site ends well.
  bool SitesSucceed();

  std::filesystem::path path() const { return folder_.path() / "run"; }
  SealedModel FinalModel() const;
  std::string Records() const { return Contents(path() / "rounds.jsonl"); }

  RunPlan plan{.rounds = 2};  // Serve waits for every site.
  PipelineSpec pipeline;
  CompressionPlan compression;
  std::optional<MemoryBudget> budget;
  Duration stall_timeout = std::chrono::seconds(60);
  std::function<void(std::string_view)> print = [](std::string_view) {};
  std::function<void(ServerConfig&)> configure = [](ServerConfig&) {};  // Has the last word.
  std::function<void()> on_started = [] {};  // Called before the sites start.
  std::optional<uint64_t> resumed_after;     // The round after which the last Serve resumed.
  std::string metrics;                       // The metrics at the end of the last Serve.

 private:
  void StartSites();

  TemporaryFolder folder_;
  Network network_;
  std::atomic<Server*> server_ = nullptr;
  std::atomic<bool> leaving_ = false;
  std::list<Site> sites_;
};

}  // namespace fedagg
