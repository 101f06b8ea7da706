#pragma once

#include <span>
#include <string>
#include <utility>

#include "server/coordinator/records.h"

// The text that a run prints for people. Control characters in text from clients are escaped.
namespace fedagg {

// Escapes the text, and truncates it if it is too long for a table.
std::string TableCell(std::string_view text);

// Aligns the cells in columns. All rows must have the same number of cells.
std::string Tabulate(const std::vector<std::vector<std::string>>& rows);

// Returns up to `count` figures, and prefers short names: `accuracy` before `accuracy_class_7`.
std::map<std::string, double> WithShortestNames(const std::map<std::string, double>& figures,
                                                size_t count);

// Returns the metrics of `server` that are finite numbers, each under the name server.NAME.
std::map<std::string, double> ServerFigures(const ServerEvaluation& server);

// Formats the first few figures for the end of a line. Two spaces come before each figure.
std::string FormatFigures(const std::map<std::string, double>& figures);
std::string FormatFigures(const TaskResults& evaluation,
                          const std::optional<ServerEvaluation>& server);

// The table of the clients' hardware, which is printed before the first round.
std::string FleetTable(std::span<const std::pair<std::string, ClientRecord>> clients);

// Formats the epsilon as one more figure. Empty without differential privacy.
std::string FormatPrivacy(const RoundRecord& record);

// The line that is printed after an attempt. `rounds` is how many rounds the run is to have.
std::string ProgressLine(const RoundRecord& record, uint64_t rounds);

}  // namespace fedagg
