#include "cli/command.h"
#include "core/json/json.h"
#include "core/privacy/terms.h"

namespace fedagg::cli {
namespace {

class PrivacyCommand final : public Command {
 public:
  Help help() const override {
    return {"privacy", "Give the epsilon for a noise multiplier, or the multiplier for an epsilon",
            "fedagg privacy --epsilon 8 --rounds 100 --delta 1e-5"};
  }

  std::vector<Flag> Flags() override {
    return {
        {"noise", "Z", "The noise multiplier", Into(noise_, ParseNoiseOrEpsilon)},
        {"epsilon", "E", "The privacy budget", Into(epsilon_, ParseNoiseOrEpsilon)},
        {"rounds", "T", "The number of rounds", Into(rounds_, WholeNumber(1))},
        {"delta", "D", fmt::format("The delta at which epsilon holds [{}]", delta_),
         Into(delta_, ParseDelta)},
        {"sample-rate", "Q", "As --dp-sample-rate [1]", Into(sample_rate_, ParseSampleRate)},
        {"replace", "", "One client can take another's place, as with --clients-per-round",
         Into(can_replace_, TrueOrFalse)},
        {"json", "", "Print JSON", Into(json_, TrueOrFalse)},
    };
  }

  Status Prepare() override {
    if (noise_.has_value() == epsilon_.has_value()) return Fail("give --noise or --epsilon");
    if (!rounds_) return Fail("give --rounds");
    if (can_replace_ && sample_rate_ < 1) {
      return Fail("--replace is for a cohort of a fixed size, which --sample-rate does not have");
    }
    return {};
  }

  Status Run() override {
    const double sensitivity = can_replace_ ? 2 : 1;
    const double noise =
        noise_ ? *noise_
               : sensitivity * NoiseMultiplierFor(*epsilon_, delta_, *rounds_, sample_rate_);
    Accountant accountant;
    accountant.Add({noise / sensitivity, sample_rate_}, *rounds_);
    const double epsilon = accountant.Epsilon(delta_);
    if (!json_) {
      return PrintOrFail(fmt::format("epsilon {}  delta {}  noise multiplier {:.7g}\n",
                                     FormatEpsilon(epsilon), delta_, noise));
    }
    return PrintOrFail(json::Dump({{"epsilon", epsilon},
                                   {"delta", delta_},
                                   {"noise_multiplier", noise},
                                   {"rounds", *rounds_},
                                   {"sample_rate", sample_rate_}},
                                  -1));
  }

 private:
  std::optional<double> noise_;
  std::optional<double> epsilon_;
  std::optional<uint64_t> rounds_;
  double delta_ = kDefaultDelta;
  double sample_rate_ = 1;
  bool can_replace_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> MakePrivacyCommand() { return std::make_unique<PrivacyCommand>(); }

}  // namespace fedagg::cli
