#pragma once

#include <memory>
#include <string>

#include "server/flower_app/app.h"
#include "server/flower_app/app_plan.h"
#include "server/runtime/run_planner.h"
#include "server/store/checkpoints.h"

namespace fedagg {

// Makes a run follow a Flower app. The app's plan comes from the host program, from the checkpoint
// of a run that resumes, or else from the clients.
class AppPlanner final : public RunPlanner {
 public:
  // Reads the app, and records it in `config`. It applies the host program's plan, if there is one.
  static Result<std::unique_ptr<AppPlanner>> Open(ServerConfig& config);

  // Takes over what the checkpoint knows of the app. Returns true if it has applied the
  // checkpoint's plan to `config`.
  Result<bool> Resume(const Checkpoint& checkpoint, ServerConfig& config);

  // Call it before the run starts, with the settings to which Adopt will apply a plan.
  void SetBase(const ServerConfig& config, const Settings& settings);

  const FlowerApp& app() const { return app_; }
  FlowerAppRecord record() const { return {app_.series_id, plan_text_}; }

  Result<OfferedPlan> ReadOffer(const ScalarMap& values) const override;
  Result<PlannedRun> Adopt(const std::string& text) override;
  void AddToTask(Task& task) const override;

 private:
  explicit AppPlanner(FlowerApp app) : app_(std::move(app)) {}

  Status Apply(const std::string& text, ServerConfig& config);
  void LogPlan(const ServerConfig& config) const;
  void UpdateTaskSettings(const ServerConfig& config);

  FlowerApp app_;
  AppPlan plan_;
  std::string plan_text_;
  ServerConfig base_config_;
  Settings base_settings_;
  ScalarMap task_settings_;  // What every task has in Task::app.
};

}  // namespace fedagg
