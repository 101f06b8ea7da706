#pragma once

#include <map>
#include <string_view>

#include "server/coordinator/records.h"

// What a record says of single clients. The results refer to it.
namespace fedagg {

// How each client's last task of that kind ended.
inline std::map<std::string_view, TaskEnd> EndsOf(const RoundRecord& record, TaskKind kind) {
  std::map<std::string_view, TaskEnd> ends;
  for (const TaskSpan& span : record.timeline) {
    if (span.kind == kind) ends[span.client] = span.end;
  }
  return ends;
}

// Those whose update was accepted, and which a rule that chooses did not keep.
inline std::vector<std::string_view> Excluded(const RoundRecord& record) {
  std::vector<std::string_view> excluded;
  const std::set<std::string_view> kept(record.rule.kept.begin(), record.rule.kept.end());
  for (const auto& [name, contribution] : record.fit.accepted) {
    if (!kept.empty() && !kept.contains(name)) excluded.push_back(name);
  }
  return excluded;
}

}  // namespace fedagg
