#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/status/run_results.h"

// Decides what `fedagg compare` shows. comparison_table.h and comparison_json.h format it.
namespace fedagg {

// Which values of a figure are better.
enum class FigureDirection { kUnknown, kLower, kHigher };

struct ComparedSetting {
  std::string name;
  std::vector<std::optional<std::string>> values;  // For each run, as RecordedSettings::Find.
};

struct ComparedFigure {
  std::string name;
  FigureDirection direction = FigureDirection::kUnknown;
  // For each run, whether it reached the best value of all runs. All are false if the direction is
  // unknown, or if fewer than two runs have the figure.
  std::vector<bool> is_best;
};

struct Comparison {
  static constexpr size_t kMaxFigures = 12;

  std::vector<RunResults> runs;
  std::vector<ComparedSetting> differing;  // The settings that are known to differ.
  // The other settings that some run has set and another run has not recorded.
  std::vector<std::string> unknown;
  std::vector<ComparedFigure> figures;  // Those that a run monitors come first, and then the loss.
  size_t figures_left_out = 0;
};

Comparison Compare(std::vector<RunResults> runs);

// These give the same words to the table and to the page.
std::string_view DescribeDirection(FigureDirection direction);
std::string_view DescribeState(const RunResults& run);
std::vector<std::string> NotesOnSettings(const Comparison& comparison);

}  // namespace fedagg
