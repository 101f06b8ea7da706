#include "server/status/comparison.h"

#include <algorithm>
#include <set>
#include <tuple>

#include <fmt/ranges.h>

#include "core/text/text.h"
#include "server/status/figures.h"

namespace fedagg {
namespace {

void CompareSettings(Comparison& comparison) {
  std::set<std::string> names;
  for (const RunResults& run : comparison.runs) {
    for (const auto& [name, value] : run.settings.values()) names.insert(name);
  }
  for (const std::string& name : names) {
    ComparedSetting setting{name, {}};
    std::set<std::optional<std::string>> distinct;
    for (const RunResults& run : comparison.runs) {
      distinct.insert(setting.values.emplace_back(run.settings.Find(name)));
    }
    const bool has_unknown = distinct.erase(std::nullopt) > 0;
    if (distinct.size() > 1) {
      comparison.differing.push_back(std::move(setting));
    } else if (has_unknown) {
      comparison.unknown.push_back(name);
    }
  }
}

// `flag` is "minimize" or "maximize".
bool AnyRunMonitors(const std::vector<RunResults>& runs, const char* flag,
                    const std::string& figure) {
  return !figure.empty() && std::ranges::any_of(runs, [&](const RunResults& run) {
    return run.settings.Find(flag) == figure;
  });
}

// A name such as "train_loss" or "val/loss" is a loss. A name such as "neg_log_loss" is not, and
// neither is any other name that this function cannot be sure about.
bool IsLoss(std::string_view figure) {
  const std::string name = LowerCase(figure.substr(figure.rfind('.') + 1));
  if (name == kLossFigure) return true;
  const size_t separator = name.find_first_of("_-/ ");
  return separator != std::string::npos && name.substr(separator + 1) == kLossFigure &&
         IsOneOf(name.substr(0, separator),
                 {"train", "training", "val", "valid", "validation", "eval", "test"});
}

FigureDirection DirectionOf(const std::vector<RunResults>& runs, const std::string& figure) {
  const bool lower = AnyRunMonitors(runs, "minimize", figure);
  const bool higher = AnyRunMonitors(runs, "maximize", figure);
  if (lower && higher) return FigureDirection::kUnknown;
  if (higher) return FigureDirection::kHigher;
  return lower || IsLoss(figure) ? FigureDirection::kLower : FigureDirection::kUnknown;
}

ComparedFigure CompareFigure(const std::vector<RunResults>& runs, const std::string& name) {
  ComparedFigure figure{name, DirectionOf(runs, name), std::vector<bool>(runs.size())};
  if (figure.direction == FigureDirection::kUnknown) return figure;
  std::map<size_t, double> costs;  // By the position of the run. A lower cost is better.
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto entry = runs[i].figures.find(name);
    if (entry == runs[i].figures.end()) continue;
    const FigureResults& results = entry->second;
    costs[i] =
        figure.direction == FigureDirection::kLower ? results.lowest.value : -results.highest.value;
  }
  if (costs.size() < 2) return figure;
  const double lowest =
      std::ranges::min_element(costs, {}, [](const auto& cost) { return cost.second; })->second;
  for (const auto& [i, cost] : costs) figure.is_best[i] = cost == lowest;
  return figure;
}

void CompareFigures(Comparison& comparison) {
  const std::vector<RunResults>& runs = comparison.runs;
  // The members of a tuple are in order of importance, and false comes first.
  std::set<std::tuple<bool, bool, size_t, std::string>> ranked;
  const auto is_monitored = [&](const std::string& name) {
    return AnyRunMonitors(runs, "minimize", name) || AnyRunMonitors(runs, "maximize", name);
  };
  for (const RunResults& run : runs) {
    for (const auto& [name, results] : run.figures) {
      ranked.emplace(!is_monitored(name), name != kLossFigure, name.size(), name);
    }
  }
  for (const auto& [is_unmonitored, is_metric, length, name] : ranked) {
    if (comparison.figures.size() == Comparison::kMaxFigures) break;
    comparison.figures.push_back(CompareFigure(runs, name));
  }
  comparison.figures_left_out = ranked.size() - comparison.figures.size();
}

}  // namespace

Comparison Compare(std::vector<RunResults> runs) {
  Comparison comparison;
  comparison.runs = std::move(runs);
  CompareSettings(comparison);
  CompareFigures(comparison);
  return comparison;
}

std::string_view DescribeDirection(FigureDirection direction) {
  if (direction == FigureDirection::kUnknown) return "not known whether lower or higher is better";
  return direction == FigureDirection::kLower ? "lower is better" : "higher is better";
}

std::string_view DescribeState(const RunResults& run) {
  return run.state ? NameOf(*run.state) : "unknown";
}

std::vector<std::string> NotesOnSettings(const Comparison& comparison) {
  std::vector<std::string> notes;
  if (comparison.differing.empty() && comparison.runs.size() > 1) {
    notes.emplace_back("No recorded setting differs.");
  }
  if (!comparison.unknown.empty()) {
    notes.push_back(fmt::format("Not every run recorded these settings, so they may differ: {}.",
                                fmt::join(comparison.unknown, ", ")));
  }
  return notes;
}

}  // namespace fedagg
