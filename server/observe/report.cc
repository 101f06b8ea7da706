#include "server/observe/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <vector>

#include "core/text/text.h"
#include "core/text/unicode.h"
#include "core/text/units.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/round_queries.h"

namespace fedagg {
namespace {

// These limit only what is printed. The run folder has everything.
constexpr size_t kMaxRows = 50;
constexpr size_t kMaxMetrics = 4;
constexpr size_t kMaxCellLength = 48;

using Row = std::vector<std::string>;

Row MakeRow(const std::string& name, const ClientRecord& client) {
  const auto text = [&](std::string_view key) {
    const auto entry = client.properties.find(key);
    return entry == client.properties.end() ? "-" : TableCell(ToString(entry->second));
  };
  const auto size = [&](std::string_view key) {
    const double bytes = FindNumber(client.properties, key).value_or(-1);
    return bytes >= 0 && bytes < 0x1p63 ? FormatSize(static_cast<uint64_t>(bytes)) : text(key);
  };
  return {TableCell(name),
          text("gpu_name"),
          size("vram_free_bytes"),
          text(client.properties.contains("cpu_family") ? "cpu_family" : "cpu_model"),
          text("cpu_cores"),
          text("cpu_mhz"),
          size("ram_bytes"),
          TableCell(client.note)};
}

std::string FormatFigure(std::string_view name, double value) {
  const bool plain = value == 0 || (std::abs(value) >= 1e-3 && std::abs(value) < 1e5);
  return plain ? fmt::format("  {} {:.4f}", TableCell(name), value)
               : fmt::format("  {} {:.3e}", TableCell(name), value);
}

std::string FormatFirstFew(const std::map<std::string, double>& figures,
                           std::string_view label_of_loss) {
  const std::map<std::string, double> shown = WithShortestNames(figures, kMaxMetrics);
  std::string text;
  for (const auto& [name, value] : shown) {
    text += FormatFigure(name == "loss" ? label_of_loss : name, value);
  }
  if (shown.size() < figures.size()) {
    text += fmt::format("  +{} more", figures.size() - shown.size());
  }
  return text;
}

}  // namespace

std::string TableCell(std::string_view text) {
  return EscapeControl(Truncate(text, kMaxCellLength));
}

std::map<std::string, double> WithShortestNames(const std::map<std::string, double>& figures,
                                                size_t count) {
  std::vector<std::pair<std::string, double>> kept(figures.begin(), figures.end());
  std::ranges::stable_sort(kept, {}, [](const auto& figure) { return figure.first.size(); });
  kept.resize(std::min(kept.size(), count));
  return {kept.begin(), kept.end()};
}

std::map<std::string, double> ServerFigures(const ServerEvaluation& server) {
  std::map<std::string, double> numbers;
  for (const auto& [name, value] : server.metrics) {
    if (const auto number = AsNumber(value)) numbers[std::string(kServerFigure) + name] = *number;
  }
  return numbers;
}

std::string FormatFigures(const std::map<std::string, double>& figures) {
  return FormatFirstFew(figures, "loss");
}

std::string FormatFigures(const TaskResults& evaluation,
                          const std::optional<ServerEvaluation>& server) {
  std::string text = evaluation.loss ? FormatFigure("loss", *evaluation.loss) : "";
  text += FormatFirstFew(evaluation.metrics, "metrics.loss");
  return server ? text + FormatFigures(ServerFigures(*server)) : text;
}

std::string Tabulate(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], DisplayWidth(row[i]));
    }
  }

  std::string table;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      table += row[i] + std::string(widths[i] + 2 - DisplayWidth(row[i]), ' ');
    }
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return table;
}

std::string FleetTable(std::span<const std::pair<std::string, ClientRecord>> clients) {
  std::vector<Row> rows = {{"CLIENT", "GPU", "VRAM FREE", "CPU", "CORES", "MHZ", "RAM", ""}};
  for (const auto& [name, client] : clients.first(std::min(clients.size(), kMaxRows))) {
    rows.push_back(MakeRow(name, client));
  }
  std::string table = Tabulate(rows);
  if (clients.size() > kMaxRows) {
    table += fmt::format("... and {} more, in clients.json\n", clients.size() - kMaxRows);
  }
  return table;
}

std::string FormatPrivacy(const RoundRecord& record) {
  return record.privacy ? "  epsilon " + FormatEpsilon(record.privacy->epsilon) : "";
}

std::string ProgressLine(const RoundRecord& record, uint64_t rounds) {
  std::string line =
      fmt::format("round {:>{}}/{}  ", record.round, std::to_string(rounds).size(), rounds);
  if (record.failure)
    return fmt::format("{}failed: {}{}\n", line, EscapeControl(*record.failure),
                       FormatPrivacy(record));

  line += record.selection.policy == kSecretPolicy
              ? "secret cohort"
              : fmt::format("updates {}/{}", record.fit.accepted.size(), record.selected.size());
  line += FormatPrivacy(record);
  if (!record.staleness.empty()) {
    line +=
        fmt::format("  max staleness {}", std::ranges::max(std::views::values(record.staleness)));
  }
  if (!record.rule.kept.empty()) line += fmt::format("  kept {}", record.rule.kept.size());
  line += FormatFigures(record.evaluation, record.server);
  if (const auto why = WhyNoEvaluation(record))
    line += fmt::format("  every evaluation failed ({})", EscapeControl(*why));
  return fmt::format("{}  {:.2f}s\n", line, record.seconds.total());
}

}  // namespace fedagg
