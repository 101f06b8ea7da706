#include "server/status/comparison_table.h"

#include <algorithm>

#include <fmt/format.h>

#include "core/text/text.h"
#include "core/text/units.h"
#include "server/observe/report.h"
#include "server/status/sparkline.h"

namespace fedagg {
namespace {

using Cells = std::vector<std::string>;

std::string PointCell(uint64_t round, double value) {
  return fmt::format("{:.6g} (round {})", value, round);
}

std::string RunsTable(const std::vector<RunResults>& runs) {
  std::vector<Cells> rows = {{"RUN", "STATE", "ROUNDS", "TIME", "BEST MODEL"}};
  for (const RunResults& run : runs) {
    const std::chrono::duration<double> time(std::clamp(run.seconds, 0.0, 1e9));
    rows.push_back(
        {EscapeControl(run.name), std::string(DescribeState(run)),
         run.rounds ? fmt::format("{}/{}", run.round, *run.rounds) : fmt::to_string(run.round),
         FormatDuration(std::chrono::round<Duration>(time)),
         run.best ? TableCell(run.best_figure) + ' ' + PointCell(run.best->round, run.best->value)
                  : "-"});
  }
  return Tabulate(rows);
}

// Values are not truncated, because two long values may differ only at their ends.
std::string SettingsTable(const Comparison& comparison) {
  std::string text;
  if (!comparison.differing.empty()) {
    std::vector<Cells> rows = {{"SETTING"}};
    for (const RunResults& run : comparison.runs) rows.front().push_back(EscapeControl(run.name));
    for (const auto& [name, values] : comparison.differing) {
      Cells& row = rows.emplace_back(Cells{EscapeControl(name)});
      for (const auto& value : values) {
        const std::string shown = value.value_or("(unknown)");
        row.push_back(shown.empty() ? "(not set)" : EscapeControl(shown));
      }
    }
    text = Tabulate(rows);
  }
  for (const std::string& note : NotesOnSettings(comparison)) text += EscapeControl(note) + '\n';
  return text.empty() ? text : '\n' + text;
}

std::string FigureTable(const std::vector<RunResults>& runs, const ComparedFigure& figure) {
  std::vector<const Curve*> curves;
  for (const RunResults& run : runs) {
    const auto entry = run.figures.find(figure.name);
    if (entry != run.figures.end()) curves.push_back(&entry->second.curve);
  }
  const Sparklines sparklines = DrawSparklines(curves);
  std::vector<Cells> rows = {figure.direction == FigureDirection::kUnknown
                                 ? Cells{"RUN", "FINAL", "LOWEST", "HIGHEST", sparklines.axes}
                                 : Cells{"RUN", "FINAL", "BEST", sparklines.axes}};
  auto line = sparklines.lines.begin();
  for (size_t i = 0; i < runs.size(); ++i) {
    Cells& row = rows.emplace_back(Cells{EscapeControl(runs[i].name)});
    if (const auto entry = runs[i].figures.find(figure.name); entry != runs[i].figures.end()) {
      const auto& [curve, last, lowest, highest] = entry->second;
      row.push_back(PointCell(last.round, last.value));
      if (figure.direction != FigureDirection::kHigher) {
        row.push_back(PointCell(lowest.round, lowest.value));
      }
      if (figure.direction != FigureDirection::kLower) {
        row.push_back(PointCell(highest.round, highest.value));
      }
      if (figure.is_best[i]) row.back() += " *";
      row.push_back(*line++);
    }
    row.resize(rows.front().size(), "-");
  }
  return fmt::format("\n{}: {}\n{}", EscapeControl(figure.name),
                     DescribeDirection(figure.direction), Tabulate(rows));
}

}  // namespace

std::string ComparisonTable(const Comparison& comparison) {
  std::string text = RunsTable(comparison.runs) + SettingsTable(comparison);
  for (const ComparedFigure& figure : comparison.figures) {
    text += FigureTable(comparison.runs, figure);
  }
  if (comparison.figures.empty()) text += "\nNo run has a loss or a metric yet.\n";
  if (comparison.figures_left_out > 0) {
    text += fmt::format("\n... and {}\n", Pluralize(comparison.figures_left_out, "more figure"));
  }
  return text;
}

}  // namespace fedagg
