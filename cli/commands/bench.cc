#include <algorithm>

#include "bench/lib/report.h"
#include "cli/command.h"
#include "cli/settings/pipeline_flags.h"
#include "core/backend/cpu/cpu_backend.h"

namespace fedagg::cli {
namespace {

using bench::BenchReport;

Result<DType> ParseFloatType(std::string_view text) {
  const auto* info = std::ranges::find(kDTypes, text, &DTypeInfo::name);
  if (info != kDTypes.end() && IsFloat(info->dtype)) return info->dtype;
  return Fail("'{}' is not float16, bfloat16, float32 or float64", text);
}

Result<Pipeline> PipelineFor(const PipelineSpec& spec, size_t clients) {
  Pipeline pipeline = FEDAGG_TRY(Pipeline::Make(spec));
  FEDAGG_TRY(pipeline.CheckCount(clients));
  return pipeline;
}

class BenchCommand final : public Command {
 public:
  Help help() const override {
    return {"bench", "Time the rules on the CPU and the GPU, against what the hardware allows",
            "fedagg bench --backend cpu,cuda --clients 32,128 --size 1000000 --rule median,krum"};
  }

  std::vector<Flag> Flags() override {
    return {
        {"clients", "N,...", fmt::format("Updates; a list pairs with --size [{}]", clients_[0]),
         Into(clients_, ListOf(WholeNumber(1, 100'000)))},
        {"size", "N,...", fmt::format("Values in each; ResNet-18 has [{}]", sizes_[0]),
         Into(sizes_, ListOf(WholeNumber(1, kMaxModelBytes)))},
        {"dtype", "NAME", "float16, bfloat16, float32 or float64 [float32]",
         Into(dtype_, ParseFloatType)},
        {"rule", "NAME,...", "The rules to time [all]", Into(rules_, ListOf(NonEmpty))},
        {"byzantine", "F", "So many updates are far off [(N - 3) / 4]",
         Into(common_.byzantine, WholeNumber(0))},
        PreFlag(common_),
        RuleOptionFlag(common_),
        {"backend", "NAME,...", "cpu, cuda or both; auto adds cuda if it can be had [auto]",
         Into(choices_, ListOf(ParseBackendChoice))},
        DevicesFlag(backend_),
        {"instruction-set", "NAME", "Time the CPU with this one, such as AVX2 [the best]",
         Into(instruction_set_, NonEmpty)},
        {"repeat", "N", fmt::format("Runs, of which the best counts [{}]", repeats_),
         Into(repeats_, WholeNumber(1))},
        {"json", "", "Print a line of JSON for each size", Into(json_, TrueOrFalse)},
    };
  }

  Status Prepare() override {
    if (choices_.empty()) return Fail("--backend names no back end");
    backend_.choice = Chosen(BackendChoice::kCuda)   ? BackendChoice::kCuda
                      : Chosen(BackendChoice::kAuto) ? BackendChoice::kAuto
                                                     : BackendChoice::kCpu;
    FEDAGG_TRY(CheckDevices(backend_));
    if (instruction_set_) FEDAGG_TRY(UseInstructionSet(*instruction_set_).In("--instruction-set"));

    const size_t count = std::max(clients_.size(), sizes_.size());
    for (std::vector<uint64_t>* list : {&clients_, &sizes_}) {
      if (list->empty()) return Fail("--clients and --size each need a number");
      if (list->size() == 1) list->assign(count, uint64_t{list->front()});
      if (list->size() != count) {
        return Fail("--clients and --size must be lists of one length, or a single number");
      }
    }
    for (size_t i = 0; i < count; ++i) reports_.push_back(FEDAGG_TRY(Plan(clients_[i], sizes_[i])));
    return {};
  }

  Status Run() override {
    Backends backends = FEDAGG_TRY(OpenBackends(backend_));
    if (Chosen(BackendChoice::kCpu) || Chosen(BackendChoice::kAuto)) {
      backends.cpu = MakeCpuBackend();
    }
    for (BenchReport& report : reports_) {
      const SyntheticUpdates synthetic = FEDAGG_TRY(SyntheticUpdates::Make(
          dtype_, report.clients, report.size, std::min(report.byzantine, report.clients)));
      if (backends.cpu != nullptr) {
        report.cpu_description = backends.cpu->Describe();
        report.cpu = FEDAGG_TRY(Measure(*backends.cpu, synthetic, report.cases, repeats_));
      }
      const Status gpu =
          backends.gpu != nullptr ? AddGpu(*backends.gpu, synthetic, report) : Status();
      if (!json_ && &report != &reports_.front()) Print("\n");
      if (report.cpu || report.gpu) Print(json_ ? report.JsonLine() : report.Table());
      FEDAGG_TRY(gpu);
    }
    return {};
  }

 private:
  bool Chosen(BackendChoice choice) const { return std::ranges::count(choices_, choice) > 0; }

  Status AddGpu(Backend& gpu, const SyntheticUpdates& synthetic, BenchReport& report) const {
    report.gpu_description = gpu.Describe();
    report.gpu = FEDAGG_TRY(MeasureGpu(gpu, synthetic, report.cases, repeats_));
    return {};
  }

  Result<BenchReport> Plan(size_t clients, size_t size) const {
    if (const Status fits = SyntheticUpdates::CheckFits(dtype_, clients, size); !fits.ok()) {
      return Fail("{}: lower --size or --clients", fits.error().message);
    }
    const size_t byzantine = common_.byzantine.value_or((std::max<size_t>(clients, 3) - 3) / 4);
    BenchReport report{clients, size, dtype_, byzantine, common_.pre};
    std::vector<std::string_view> rules = RuleNames();
    if (!rules_.empty()) rules.assign(rules_.begin(), rules_.end());
    for (const std::string_view rule : rules) {
      PipelineSpec spec = common_;
      spec.rule = rule;
      spec.byzantine = byzantine;
      if (rule == "centered-clipping") spec.options.try_emplace("tau", 10.0);
      if (spec.options.contains("beta") && spec.pre.empty()) spec.byzantine.reset();
      if (rule == "monna") spec.options.try_emplace("trusted", std::to_string(clients - 1));
      Result<Pipeline> pipeline = PipelineFor(spec, clients);
      // Of the default rules, one is enough to show a bad --pre.
      if (!pipeline.ok() && (!rules_.empty() || rule == "fedavg")) return pipeline.error();
      const bool uses_reference = !spec.pre.empty() || (pipeline.ok() && pipeline->MeasuresSteps());
      report.cases.push_back({spec.rule, std::move(pipeline), uses_reference});
    }
    return report;
  }

  std::vector<uint64_t> clients_ = {32};
  std::vector<uint64_t> sizes_ = {11'689'512};
  DType dtype_ = DType::kF32;
  std::vector<std::string> rules_;
  PipelineSpec common_{.single_round = true};
  std::vector<BackendChoice> choices_ = {BackendChoice::kAuto};
  BackendOptions backend_;
  std::optional<std::string> instruction_set_;
  size_t repeats_ = 5;
  bool json_ = false;

  std::vector<BenchReport> reports_;
};

}  // namespace

std::unique_ptr<Command> MakeBenchCommand() { return std::make_unique<BenchCommand>(); }

}  // namespace fedagg::cli
