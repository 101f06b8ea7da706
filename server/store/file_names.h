#pragma once

// The files and folders of a run folder. docs/run-folder.md describes them.
namespace fedagg {

inline constexpr const char* kModelFile = "model.safetensors";
inline constexpr const char* kBestModelFile = "best.safetensors";
inline constexpr const char* kRoundsFile = "rounds.jsonl";
inline constexpr const char* kUndoneFile = "rounds.undone.jsonl";
inline constexpr const char* kEvaluationsFile = "evaluations.jsonl";
inline constexpr const char* kAuditFile = "audit.jsonl";
inline constexpr const char* kLedgerFile = "privacy.jsonl";
inline constexpr const char* kUnmaskedFile = "unmasked.jsonl";
inline constexpr const char* kClientsFile = "clients.json";
inline constexpr const char* kSummaryFile = "run.json";
inline constexpr const char* kControlFile = "control.json";
inline constexpr const char* kSavedFolder = "saved";
inline constexpr const char* kCheckpointsFolder = "checkpoints";

}  // namespace fedagg
