#pragma once

// The keys of Task::app. docs/protocol.md describes them.
namespace fedagg::app_key {

inline constexpr const char* kId = "id";
inline constexpr const char* kRunId = "run_id";
inline constexpr const char* kSeriesId = "series_id";
inline constexpr const char* kServerApp = "serverapp";
inline constexpr const char* kClientApp = "clientapp";
inline constexpr const char* kSources = "sources";
inline constexpr const char* kRunConfigPrefix = "config.";
inline constexpr const char* kRounds = "rounds";
inline constexpr const char* kLegacy = "legacy";
inline constexpr const char* kArraysKey = "arrays_key";
inline constexpr const char* kConfigKey = "config_key";
inline constexpr const char* kWeightKey = "weight_key";
inline constexpr const char* kLists = "lists";
inline constexpr const char* kNodeKeys = "node_keys";

}  // namespace fedagg::app_key
