#include "experiment/summary.h"

#include <cmath>
#include <fstream>
#include <numeric>

#include "server/coordinator/plan.h"
#include "server/store/json_values.h"
#include "server/store/run_folder.h"

namespace fedagg::experiment {
namespace {

using json::Json;
using json::Parsed;

struct Spread {
  size_t count;
  double mean;
  std::optional<double> deviation;  // A sample's, so one trial has none.
  double least;
  double most;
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

std::map<std::string, Spread> Spreads(const std::vector<TrialResult>& trials) {
  std::map<std::string, std::vector<double>> samples;
  for (const TrialResult& trial : trials) {
    if (!trial.figures.ok()) continue;
    for (const auto& [name, value] : *trial.figures) samples[name].push_back(value);
  }
  std::map<std::string, Spread> spreads;
  for (const auto& [name, values] : samples) {
    const auto count = static_cast<double>(values.size());
    const double mean = std::reduce(values.begin(), values.end()) / count;
    double squares = 0;
    for (const double value : values) squares += (value - mean) * (value - mean);
    const auto deviation =
        count > 1 ? std::optional(std::sqrt(squares / (count - 1))) : std::nullopt;
    spreads[name] = {values.size(), mean, deviation, std::ranges::min(values),
                     std::ranges::max(values)};
  }
  return spreads;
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
                                 {"figures", json::Encode(figures.ok() ? *figures : Figures())}});
  }
  for (const auto& [figure, spread] : Spreads(trials)) {
    summary["figures"][figure] = {{"trials", spread.count},
                                  {"mean", spread.mean},
                                  {"stddev", json::OrNull(spread.deviation)},
                                  {"min", spread.least},
                                  {"max", spread.most}};
  }
  return json::Dump(summary, 2);
}

std::string SummaryAsTable(const std::vector<TrialResult>& trials) {
  std::string table;
  for (const auto& [figure, spread] : Spreads(trials)) {
    table += fmt::format("  {:<16} {:.4g}", EscapeControl(figure), spread.mean);
    if (spread.deviation) {
      table += fmt::format(" ± {:.2g}, from {:.4g} to {:.4g}", *spread.deviation, spread.least,
                           spread.most);
    }
    table += '\n';
  }
  return table;
}

}  // namespace fedagg::experiment
