#include "cli/settings/compression_flags.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "core/text/text.h"

namespace fedagg::cli {
namespace {

Result<Codec> ParseCodec(std::string_view text) {
  const auto* name = std::ranges::find(kCodecNames, text);
  if (name != kCodecNames.end()) return static_cast<Codec>(name - kCodecNames.begin());
  return Fail("'{}' is not one of {}", text, fmt::join(kCodecNames, ", "));
}

Flag ClassCompressFlag(std::map<std::string, Codec>& codecs) {
  const auto set_pair = [&codecs](std::string_view name, const Scalar& codec) -> Status {
    const Codec parsed = FEDAGG_TRY(ParseCodec(ToString(codec)));
    codecs[std::string(name)] = parsed;
    return {};
  };
  const auto set = [set_pair](std::string_view text) -> Status {
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos) return Fail("'{}' is not CLASS=CODEC", text);
    return set_pair(Trim(text.substr(0, equals)), std::string(Trim(text.substr(equals + 1))));
  };
  return {"class-compress", "CLASS=CODEC", "Overrides --compress for a class; may be repeated", set,
          set_pair};
}

}  // namespace

std::vector<Flag> CompressionFlags(CompressionPlan& plan) {
  return {
      {"compress", "CODEC",
       fmt::format("How steps travel to and from native clients: {} [none]",
                   fmt::join(kCodecNames, ", ")),
       Into(plan.codec, ParseCodec)},
      ClassCompressFlag(plan.by_class),
      {"frozen", "NAME,...", "Tensors that are sent once and never aggregated; as for --buffers",
       Into(plan.frozen, ListOf(NonEmpty))},
  };
}

}  // namespace fedagg::cli
