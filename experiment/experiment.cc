#include "experiment/experiment.h"

#include "core/concurrency/sleep.h"
#include "core/crypto/secret_random.h"
#include "experiment/summary.h"

namespace fedagg::experiment {

Status Experiment::Run(const StopTokens& stop, void (*print)(std::string_view)) const {
  const Result<ExperimentLog> log = ExperimentLog::Begin(spec.staging, spec.name);
  if (!log.ok()) {
    Log(LogLevel::kError, log.error().message);
    return log.error();
  }
  log->Write(LogLevel::kInfo, "the results go to " + log->folder().string());
  std::vector<TrialResult> results;
  uint64_t done = 0;
  Status outcome;
  const auto record_error = [&](const Error& error) {
    log->Write(LogLevel::kError, error.message);
    outcome = error;
  };
  while (done < spec.trials && outcome.ok() && !stop.trial.stop_requested()) {
    const TrialManifests trial{spec, staging, Hex(crypto::RandomBytes(4)),
                               staging.first_seed + done};
    const auto folder = log->folder() / fmt::format("trial_{}", done + 1);
    outcome = RunTrial(trial, folder, *log, stop);
    results.push_back({trial.seed, outcome.ok() ? ReadFigures(folder) : outcome.error()});
    if (outcome.ok() && !results.back().figures.ok()) record_error(results.back().figures.error());
    if (outcome.ok()) ++done;
    const Status saved =
        File::Replace(log->folder() / "summary.json", SummaryAsJson(spec.name, results));
    if (!saved.ok()) record_error(saved.error());
  }
  if (outcome.ok() && done < spec.trials) record_error(Interrupted());
  print(fmt::format("{}: {} of {} done, in {}\n{}", spec.name, done,
                    Pluralize(spec.trials, "trial"), EscapeControl(log->folder().string()),
                    SummaryAsTable(results)));
  return outcome;
}

}  // namespace fedagg::experiment
