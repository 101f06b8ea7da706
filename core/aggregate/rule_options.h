#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"
#include "core/base/scalar.h"

namespace fedagg {

// A rule as the user asks for it.
struct RuleSpec {
  std::string name = "fedavg";
  std::optional<size_t> byzantine;
  ScalarMap options;
};

// Hands a rule its parameters, checked and typed. It remembers which ones the rule asked for, so
// that any other can be reported as unknown. Keys are string literals.
class RuleOptions {
 public:
  explicit RuleOptions(RuleSpec spec) : spec_(std::move(spec)) {}

  const std::string& rule() const { return spec_.name; }
  std::optional<size_t> byzantine() const { return spec_.byzantine; }
  Result<size_t> RequiredByzantine() const;

  Result<std::optional<size_t>> Count(std::string_view key);
  Result<std::optional<double>> Number(std::string_view key);
  Result<bool> Switch(std::string_view key);

  Status CheckNoneUnknown() const;

  // For a choice that is valid, but unlikely to do what the user wants.
  void Warn(std::string warning) { warnings_.push_back(std::move(warning)); }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  const Scalar* Find(std::string_view key);
  Error WrongType(std::string_view key, std::string_view expected) const;

  RuleSpec spec_;
  std::vector<std::string_view> known_;
  std::vector<std::string> warnings_;
};

}  // namespace fedagg
