#pragma once

#include "cli/flags.h"
#include "core/aggregate/pipeline.h"
#include "core/backend/loader.h"

// The flags that mean the same in every command that aggregates.
namespace fedagg::cli {

Flag RuleFlag(PipelineSpec& spec);
Flag ByzantineFlag(PipelineSpec& spec);
Flag PreFlag(PipelineSpec& spec);
Flag RuleOptionFlag(PipelineSpec& spec);
Flag BuffersFlag(PipelineSpec& spec);
Flag BackendFlag(BackendOptions& options, std::string_view what_auto_does);
Flag DevicesFlag(BackendOptions& options);

}  // namespace fedagg::cli
