#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "server/status/curve.h"
#include "server/store/recorded_settings.h"

namespace fedagg {

// One figure over a whole run. The three points are exact, even if the curve has been thinned.
struct FigureResults {
  Curve curve;
  CurvePoint last;
  CurvePoint lowest;   // The earliest, if several rounds have that value.
  CurvePoint highest;  // The same.
};

// What a run folder says about the settings and the results of its run.
struct RunResults {
  // The most figures that are read, besides the figure that decides which model is the best.
  static constexpr size_t kMaxFigures = 1000;

  std::string name;
  std::optional<RunState> state;  // Nothing if it is unknown.
  uint64_t round = 0;             // The round that made the global model.
  std::optional<uint64_t> rounds;
  double seconds = 0;  // The time of all attempts, including those that failed.
  RecordedSettings settings;
  std::optional<Best> best;
  std::string best_figure;
  std::map<std::string, FigureResults> figures;
};

// Reads the files of a run folder, which a server may be using. It takes no lock and loads no
// model. The state is kRunning also if the server was killed, because the files do not show that.
Result<RunResults> ReadRunResults(const std::filesystem::path& folder);

}  // namespace fedagg
