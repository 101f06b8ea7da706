#include "experiment/summary.h"

#include <cmath>
#include <fstream>
#include <numeric>

#include "core/json/json.h"
#include "server/coordinator/plan.h"
#include "server/store/run_folder.h"

namespace fedagg::experiment {
namespace {

using json::Json;
using json::Parsed;

struct Statistics {
  size_t count;
  double mean;
  std::optional<double> deviation;  // The sample standard deviation. It needs two trials.
  double min_value;
  double max_value;
};

Figures FiguresIn(const Parsed& record) {
  Figures figures;
  const auto add = [&](const Parsed& metrics, std::string_view prefix) {
    for (const auto& [name, value] : metrics.items()) {
      if (value.is_number()) figures[std::string(prefix) + name] = value;
    }
  };
  add(record.at("metrics"), "");
  if (record.at("loss").is_number()) figures["loss"] = record["loss"];
  if (record.contains("server") && record["server"].is_object()) {
    add(record["server"].at("metrics"), kServerFigure);
  }
  return figures;
}

std::map<std::string, Statistics> StatisticsByFigure(const std::vector<TrialResult>& trials) {
  std::map<std::string, std::vector<double>> samples;
  for (const TrialResult& trial : trials) {
    if (!trial.figures.ok()) continue;
    for (const auto& [name, value] : *trial.figures) samples[name].push_back(value);
  }
  std::map<std::string, Statistics> by_figure;
  for (const auto& [name, values] : samples) {
    const auto count = static_cast<double>(values.size());
    const double mean = std::reduce(values.begin(), values.end()) / count;
    double squares = 0;
    for (const double value : values) squares += (value - mean) * (value - mean);
    const auto deviation =
        count > 1 ? std::optional(std::sqrt(squares / (count - 1))) : std::nullopt;
    by_figure[name] = {values.size(), mean, deviation, std::ranges::min(values),
                       std::ranges::max(values)};
  }
  return by_figure;
}

}  // namespace

Result<Figures> ReadFigures(const std::filesystem::path& folder) {
  Figures latest;
  uint64_t latest_round = 0;
  const auto read = [&](const Parsed& record) -> Status {
    const uint64_t round = json::CountOf(record.at("round"));
    if (Figures figures = FiguresIn(record); !figures.empty() && round >= latest_round) {
      latest = std::move(figures);
      latest_round = round;
    }
    return {};
  };
  for (const char* name : {kRoundsFile, kEvaluationsFile}) {
    std::ifstream file(folder / name);
    for (std::string line; std::getline(file, line);) FEDAGG_TRY(json::Read(line, read).In(name));
  }
  return latest;
}

std::string SummaryAsJson(const std::string& name, const std::vector<TrialResult>& trials) {
  Json summary = {
      {"version", 1}, {"name", name}, {"trials", Json::array()}, {"figures", Json::object()}};
  for (const auto& [seed, figures] : trials) {
    summary["trials"].push_back({{"trial", summary["trials"].size() + 1},
                                 {"seed", seed},
                                 {"status", figures.ok() ? "ok" : "failed"},
                                 {"reason", figures.ok() ? Json() : Json(figures.error().message)},
                                 {"figures", Json(figures.ok() ? *figures : Figures())}});
  }
  for (const auto& [figure, statistics] : StatisticsByFigure(trials)) {
    summary["figures"][figure] = {{"trials", statistics.count},
                                  {"mean", statistics.mean},
                                  {"stddev", json::OrNull(statistics.deviation)},
                                  {"min", statistics.min_value},
                                  {"max", statistics.max_value}};
  }
  return json::Dump(summary, 2);
}

std::string SummaryAsTable(const std::vector<TrialResult>& trials) {
  std::string table;
  for (const auto& [figure, statistics] : StatisticsByFigure(trials)) {
    table += fmt::format("  {:<16} {:.4g}", EscapeControl(figure), statistics.mean);
    if (statistics.deviation) {
      table += fmt::format(" ± {:.2g}, from {:.4g} to {:.4g}", *statistics.deviation,
                           statistics.min_value, statistics.max_value);
    }
    table += '\n';
  }
  return table;
}

}  // namespace fedagg::experiment
