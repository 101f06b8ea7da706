#include "server/status/comparison_json.h"

#include "server/status/curve_json.h"

namespace fedagg {
namespace {

json::Json EncodePoint(const CurvePoint& point) {
  return json::Json::array({point.round, point.value});
}

json::Json EncodeRun(const RunResults& run) {
  json::Json encoded = {{"name", run.name},       {"state", DescribeState(run)},
                        {"round", run.round},     {"rounds", json::OrNull(run.rounds)},
                        {"seconds", run.seconds}, {"best", nullptr}};
  if (run.best) {
    encoded["best"] = {
        {"figure", run.best_figure}, {"round", run.best->round}, {"value", run.best->value}};
  }
  return encoded;
}

json::Json EncodeFigure(const std::vector<RunResults>& runs, const ComparedFigure& figure) {
  json::Json by_run = json::Json::array();
  for (size_t i = 0; i < runs.size(); ++i) {
    json::Json& encoded = by_run.emplace_back();
    const auto entry = runs[i].figures.find(figure.name);
    if (entry == runs[i].figures.end()) continue;
    const auto& [curve, last, lowest, highest] = entry->second;
    encoded = {{"points", EncodePoints(curve)},
               {"final", EncodePoint(last)},
               {"is_best", static_cast<bool>(figure.is_best[i])}};
    if (figure.direction == FigureDirection::kUnknown) {
      encoded["lowest"] = EncodePoint(lowest);
      encoded["highest"] = EncodePoint(highest);
    } else {
      encoded["best"] = EncodePoint(figure.direction == FigureDirection::kLower ? lowest : highest);
    }
  }
  return {{"name", figure.name},
          {"direction", DescribeDirection(figure.direction)},
          {"runs", std::move(by_run)}};
}

}  // namespace

std::string ComparisonJson(const Comparison& comparison) {
  json::Json document = {{"runs", json::Json::array()},
                         {"settings", json::Json::array()},
                         {"notes", NotesOnSettings(comparison)},
                         {"figures_left_out", comparison.figures_left_out},
                         {"figures", json::Json::array()}};
  for (const RunResults& run : comparison.runs) document["runs"].push_back(EncodeRun(run));
  for (const auto& [name, values] : comparison.differing) {
    json::Json by_run = json::Json::array();
    for (const auto& value : values) by_run.push_back(json::OrNull(value));
    document["settings"].push_back({{"name", name}, {"values", std::move(by_run)}});
  }
  for (const ComparedFigure& figure : comparison.figures) {
    document["figures"].push_back(EncodeFigure(comparison.runs, figure));
  }
  return json::Dump(document, -1);
}

}  // namespace fedagg
