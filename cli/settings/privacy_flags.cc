#include "cli/settings/privacy_flags.h"

namespace fedagg::cli {

std::vector<Flag> PrivacyFlags(ServerConfig& config) {
  constexpr uint64_t kMaxBucket = 1000;
  PrivacySettings& privacy = config.privacy;
  return {
      {"dp-clip", "C", "Differential privacy: the longest step of a client, or adaptive [off]",
       std::bind_front(SetClip, std::ref(privacy))},
      {"dp-epsilon", "E", "The privacy budget, at which the run ends [no limit]",
       Into(privacy.epsilon, ParseNoiseOrEpsilon)},
      {"dp-noise", "Z", "The noise multiplier [what spends --dp-epsilon in --rounds]",
       Into(privacy.noise_multiplier, ParseNoiseOrEpsilon)},
      {"dp-delta", "D", fmt::format("The delta at which epsilon holds [{}]", kDefaultDelta),
       Into(privacy.delta, ParseDelta)},
      {"dp-sample-rate", "Q", "Each client trains with this secret chance in a round [no sampling]",
       Into(privacy.sample_rate, ParseSampleRate)},
      {"secure-aggregation", "", "Learn only the sum of the steps; needs native clients",
       Into(config.secure_aggregation, TrueOrFalse)},
      {"secure-bucket", "N", "Learn only the sum of each N clients, and run the rule on those sums",
       Into(config.secure_bucket, WholeNumber(2, kMaxBucket))},
  };
}

}  // namespace fedagg::cli
