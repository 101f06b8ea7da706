#include "server/status/run_results.h"

#include <algorithm>
#include <cmath>

#include "core/io/file.h"
#include "server/status/figures.h"
#include "server/status/folder_files.h"
#include "server/status/round_reader.h"
#include "server/store/run_folder.h"

namespace fedagg {
namespace {

void AddPoint(CurvePoint point, FigureResults& figure) {
  const bool is_first = figure.curve.points().empty();
  if (!figure.curve.Add(point)) return;
  figure.last = point;
  if (is_first || point.value < figure.lowest.value) figure.lowest = point;
  if (is_first || point.value > figure.highest.value) figure.highest = point;
}

void AddRecord(const StoredRound& stored, RunResults& run) {
  const RoundRecord& record = stored.record;
  run.seconds += record.seconds.total();
  if (record.best) {
    run.best = record.best;
    run.best_figure = stored.metadata.figure;
  }
  if (record.failure) return;
  run.round = std::max(run.round, record.round);
  for (const auto& [name, value] : FiguresIn(record, SIZE_MAX)) {
    const bool fits = run.figures.size() < RunResults::kMaxFigures || run.figures.contains(name) ||
                      name == kLossFigure || name == run.best_figure;
    if (fits && std::isfinite(value)) AddPoint({record.round, value}, run.figures[name]);
  }
}

}  // namespace

Result<RunResults> ReadRunResults(const std::filesystem::path& folder) {
  FEDAGG_TRY(CheckIsRunFolder(folder));
  const auto summary = FEDAGG_TRY(ReadIfExists(folder / kSummaryFile, ParseSummary));
  RunResults run;
  run.name = folder.string();
  run.settings = RecordedSettings::Read(folder, summary);
  if (summary) {
    run.state = summary->state;
    run.round = summary->round;
    run.rounds = summary->rounds;
  }
  FEDAGG_TRY(RoundReader(folder / kRoundsFile)
                 .ReadNewLines([&](const StoredRound& stored, uint64_t /*offset*/,
                                   size_t /*size*/) { AddRecord(stored, run); }));
  return run;
}

}  // namespace fedagg
