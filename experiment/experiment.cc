#include "experiment/experiment.h"

#include "core/concurrency/sleep.h"
#include "core/net/tls/crypto.h"
#include "experiment/summary.h"

namespace fedagg::experiment {

Status Experiment::Run(const StopTokens& stop, void (*print)(std::string_view)) const {
  const Result<ExperimentLog> journal = ExperimentLog::Begin(spec.staging, spec.name);
  if (!journal.ok()) {
    Log(LogLevel::kError, journal.error().message);
    return journal.error();
  }
  journal->Write(LogLevel::kInfo, "the results go to " + journal->folder().string());
  std::vector<TrialResult> results;
  uint64_t done = 0;
  Status outcome;
  const auto note = [&](const Error& error) {
    journal->Write(LogLevel::kError, error.message);
    outcome = error;
  };
  while (done < spec.trials && outcome.ok() && !stop.trial.stop_requested()) {
    const TrialManifests trial{spec, staging, Hex(tls::RandomBytes(4)), staging.first_seed + done};
    const auto folder = journal->folder() / fmt::format("trial_{}", done + 1);
    outcome = RunTrial(trial, folder, *journal, stop);
    results.push_back({trial.seed, outcome.ok() ? ReadFigures(folder) : outcome.error()});
    if (outcome.ok() && !results.back().figures.ok()) note(results.back().figures.error());
    if (outcome.ok()) ++done;
    const Status saved =
        File::Replace(journal->folder() / "summary.json", SummaryAsJson(spec.name, results));
    if (!saved.ok()) note(saved.error());
  }
  if (outcome.ok() && done < spec.trials) note(Interrupted());
  print(fmt::format("{}: {} of {} done, in {}\n{}", spec.name, done,
                    Pluralize(spec.trials, "trial"), EscapeControl(journal->folder().string()),
                    SummaryAsTable(results)));
  return outcome;
}

}  // namespace fedagg::experiment
