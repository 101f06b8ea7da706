#pragma once

#include "cli/flags.h"
#include "core/aggregate/method.h"
#include "core/backend/loader.h"

// The flags that mean the same in every command that aggregates.
namespace fedagg::cli {

Flag RuleFlag(MethodSpec& method);
Flag ByzantineFlag(MethodSpec& method);
Flag PreFlag(MethodSpec& method);
Flag RuleOptionFlag(MethodSpec& method);
Flag BuffersFlag(MethodSpec& method);
Flag BackendFlag(BackendOptions& options, std::string_view what_auto_does);
Flag DevicesFlag(BackendOptions& options);

// Fails if devices are named that would not be used.
Status CheckDevices(const BackendOptions& options);

}  // namespace fedagg::cli
