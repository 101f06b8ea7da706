#include "server/status/table.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <tuple>

#include <fmt/format.h>

#include "core/privacy/terms.h"
#include "core/text/units.h"
#include "server/observe/report.h"
#include "server/store/json_values.h"

namespace fedagg {
namespace {

using json::CountOf;
using json::Parsed;
using Row = std::vector<std::string>;

constexpr size_t kMaxAttempts = 5;
constexpr size_t kMaxClients = 30;

std::string Text(const Parsed& json) { return EscapeControl(json.get_ref<const std::string&>()); }

std::string Time(const Parsed& json) {
  const std::chrono::duration<double> time(std::clamp(json.get<double>(), 0.0, 1e9));
  return FormatDuration(std::chrono::round<Duration>(time));
}

std::optional<double> NumberOrNothing(const Parsed& json) {
  return json.is_null() ? std::nullopt : std::optional(json.get<double>());
}

std::string Heading(const Parsed& status) {
  const Parsed& rounds = status.at("rounds");
  std::string text =
      fmt::format("{}: {}{} rounds done", Text(status.at("state")), CountOf(status.at("round")),
                  rounds.is_null() ? "" : fmt::format(" of {}", CountOf(rounds)));
  if (status.at("ending") == true && status.at("state") == "running") text += ", and stopping";
  if (const Parsed& reason = status.at("reason"); !reason.is_null()) text += "; " + Text(reason);
  if (const Parsed& awaited = status.at("waiting_for"); !awaited.is_null()) {
    const Parsed& left = status.at("seconds_left");
    text += fmt::format("\nwaiting for {} ({} so far{})", Text(awaited),
                        Time(status.at("phase_seconds")),
                        left.is_null() ? "" : fmt::format(", {} left", Time(left)));
  }
  for (const Parsed& warning : status.at("warnings")) text += "\nwarning: " + Text(warning);
  text += "\nrule " + Text(status.at("method"));
  if (const std::string backend = Text(status.at("backend")); !backend.empty())
    text += ", on " + backend;
  if (const std::string why = Text(status.at("backend_reason")); !why.empty())
    text += " (" + why + ")";
  if (const Parsed& best = status.at("best"); !best.is_null()) {
    text += fmt::format("\nbest {} {:.6g}, in round {}", Text(best.at("figure")),
                        best.at("value").get<double>(), CountOf(best.at("round")));
  }
  if (const auto privacy = status.find("privacy"); privacy != status.end()) {
    text += fmt::format("\nprivacy spent: epsilon {}, at a delta of {}",
                        FormatEpsilon(privacy->at("epsilon").get<double>()),
                        privacy->at("delta").get<double>());
  }
  return text + '\n';
}

// Only a round with a secret cohort succeeds with no client in its record.
std::string Updates(const Parsed& attempt) {
  if (attempt.at("status") == "ok" && attempt.at("selected") == 0) return "secret";
  return fmt::format("{}/{}", CountOf(attempt.at("accepted")), CountOf(attempt.at("selected")));
}

std::string Attempts(const Parsed::array_t& attempts) {
  if (attempts.empty()) return {};
  std::vector<Row> rows = {
      {"ROUND", "UPDATES", "WAIT", "FIT", "AGGREGATE", "SAVE", "EVALUATE", ""}};
  for (const Parsed& attempt : std::span(attempts).last(std::min(attempts.size(), kMaxAttempts))) {
    Row& row =
        rows.emplace_back(Row{fmt::to_string(CountOf(attempt.at("round"))), Updates(attempt)});
    for (const char* phase : {"wait", "fit", "aggregate", "save", "evaluate"}) {
      row.push_back(Time(attempt.at("seconds").at(phase)));
    }
    std::map<std::string, double> figures;
    json::Decode(attempt.at("figures"), figures);
    const Parsed& reason = attempt.at("reason");
    row.emplace_back(reason.is_null() ? std::string(Trim(FormatFigures(figures)))
                                      : "failed: " + Text(reason));
  }
  return '\n' + Tabulate(rows);
}

std::string Hardware(const Parsed& json) {
  ScalarMap properties;
  json::Decode(json, properties);
  for (const char* key : {"gpu_name", "board", "cpu_family", "cpu_model"}) {
    if (const auto entry = properties.find(key); entry != properties.end()) {
      return TableCell(ToString(entry->second));
    }
  }
  return "-";
}

Row ClientRow(const std::string& name, const Parsed& client, bool live) {
  const Parsed& task = client.at("task");
  const Parsed& score = client.at("relative_score");
  const Parsed& incident = client.at("incident");
  const auto count = [&](const char* key) { return fmt::to_string(CountOf(client.at(key))); };
  const auto text_or_empty = [&](const char* key) {
    return client.at(key).is_null() ? "" : Text(client.at(key));
  };
  return {TableCell(name),
          !live            ? "-"
          : task.is_null() ? Text(client.at("state"))
                           : fmt::format("{} {}", Text(task), Time(client.at("task_seconds"))),
          Hardware(client.at("properties")),
          text_or_empty("class"),
          count("accepted"),
          count("refused"),
          count("excluded"),
          count("outlying"),
          score.is_null()     ? "-"
          : score.is_number() ? fmt::format("{:.3g}x", score.get<double>())
                              : Text(score),
          incident.is_null() ? ""
                             : fmt::format("round {}: {}", CountOf(incident.at("round")),
                                           Text(incident.at("reason"))),
          text_or_empty("left_out")};
}

// The table lists the clients with the highest rank first. Krum excludes nearly every client, so
// the score decides between clients that have the same number of incidents.
auto TroubleRank(const Parsed& client) {
  const Parsed& score = client.at("relative_score");
  const uint64_t incidents = CountOf(client.at("refused")) + CountOf(client.at("excluded")) +
                             CountOf(client.at("outlying"));
  const double outlier_score = score.is_string() ? std::numeric_limits<double>::infinity()
                                                 : NumberOrNothing(score).value_or(0);
  return std::tuple(incidents, incidents > 0 ? outlier_score : 0, !client.at("unmet").is_null(),
                    NumberOrNothing(client.at("task_seconds")));
}

// Removes each column that is empty in all rows below the heading.
void DropEmptyColumns(std::vector<Row>& rows) {
  for (size_t column = rows.front().size(); column-- > 0;) {
    const auto is_empty = [&](const Row& row) { return row[column].empty(); };
    if (!std::ranges::all_of(std::span(rows).subspan(1), is_empty)) continue;
    for (Row& row : rows) row.erase(row.begin() + static_cast<ptrdiff_t>(column));
  }
}

std::string Clients(const Parsed::object_t& clients, bool live) {
  if (clients.empty()) return {};
  std::vector<const Parsed::object_t::value_type*> order;
  order.reserve(clients.size());
  for (const auto& entry : clients) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* entry) { return TroubleRank(entry->second); });
  order.resize(std::min(order.size(), kMaxClients));
  std::vector<Row> rows = {{"CLIENT", "STATE", "HARDWARE", "CLASS", "ACCEPTED", "REFUSED",
                            "EXCLUDED", "OUTLYING", "SCORE", "LAST INCIDENT", "LEFT OUT"}};
  for (const auto* entry : order) rows.push_back(ClientRow(entry->first, entry->second, live));
  DropEmptyColumns(rows);
  const size_t more = clients.size() - order.size();
  return '\n' + Tabulate(rows) +
         (more == 0 ? "" : fmt::format("... and {} more, in --json\n", more));
}

}  // namespace

Result<std::string> StatusTable(std::string_view status) {
  return json::Read(status, [](const Parsed& json) -> Result<std::string> {
    return Heading(json) + Attempts(json.at("attempts").get_ref<const Parsed::array_t&>()) +
           Clients(json.at("clients").get_ref<const Parsed::object_t&>(),
                   json.at("live").get<bool>());
  });
}

}  // namespace fedagg
