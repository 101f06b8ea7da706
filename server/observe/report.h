#pragma once

#include <span>
#include <string>
#include <utility>

#include "server/coordinator/records.h"

// What a run prints for people. Text from clients comes out escaped.
namespace fedagg {

// Shortened, if it is long.
std::string Cell(std::string_view text);

// Rows of as many cells each, in columns.
std::string Tabulate(const std::vector<std::vector<std::string>>& rows);

// At most `count` of them, by the shortest names: `accuracy` before `accuracy_class_7`.
std::map<std::string, double> ShortestNamed(const std::map<std::string, double>& figures,
                                            size_t count);

// Those of its metrics that are finite numbers, each called server.NAME.
std::map<std::string, double> NumbersOf(const ServerEvaluation& server);

// The first few, each after two spaces.
std::string Figures(const std::map<std::string, double>& figures);
std::string Figures(const TaskResults& evaluation, const std::optional<ServerEvaluation>& server);

std::string FleetTable(std::span<const std::pair<std::string, ClientRecord>> clients);

std::string ProgressLine(const RoundRecord& record, uint64_t rounds);

}  // namespace fedagg
