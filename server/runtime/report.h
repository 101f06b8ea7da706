#pragma once

#include <span>
#include <string>
#include <utility>

#include "server/coordinator/records.h"

// What a run prints for people. Text from clients comes out escaped.
namespace fedagg {

std::string FleetTable(std::span<const std::pair<std::string, ClientRecord>> clients);

std::string ProgressLine(const RoundRecord& record, uint64_t rounds);

}  // namespace fedagg
