#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <cmath>

#include "cli/command.h"
#include "cli/settings/pipeline_flags.h"
#include "core/aggregate/aggregate_finite.h"
#include "core/log/log.h"
#include "core/model_files/model_file.h"
#include "core/update/match.h"

namespace fedagg::cli {
namespace {

Result<std::vector<ModelFile>> InspectAll(std::span<const std::string> paths) {
  std::vector<std::optional<Result<ModelFile>>> opened(paths.size());
  tbb::parallel_for(size_t{0}, paths.size(),
                    [&](size_t i) { opened[i] = ModelFile::Inspect(paths[i]); });
  std::vector<ModelFile> files;
  files.reserve(paths.size());
  for (auto& file : opened) files.push_back(FEDAGG_TRY(*std::move(file)));
  return files;
}

// Loads in parallel, because an npz file has checksums to verify and may be compressed.
Status LoadAll(std::span<ModelFile> files) {
  std::vector<Status> loaded(files.size());
  tbb::parallel_for(size_t{0}, files.size(), [&](size_t i) { loaded[i] = files[i].Load(); });
  for (const Status& status : loaded) FEDAGG_TRY(status);
  return {};
}

class AggregateCommand final : public Command {
 public:
  Help help() const override {
    return {
        .name = "aggregate",
        .summary = "Make one model of several saved ones",
        .example = "fedagg aggregate site-*.safetensors --rule median --out model.safetensors",
        .files = "The updates: safetensors, npz or npy files, shard indexes or pretrained folders"};
  }

  std::vector<Flag> Flags() override {
    return {
        {"out", "FILE", "The result: .safetensors, .npz or .npy", Into(out_, NonEmpty)},
        RuleFlag(spec_),
        ByzantineFlag(spec_),
        PreFlag(spec_),
        RuleOptionFlag(spec_),
        {"weights", "W,...", "One for each file, such as its examples [equal]",
         Into(weights_, ListOf(NumberFromZero))},
        {"reference", "FILE|zero",
         "The previous model, which clipping needs; zero if the updates are steps",
         Into(reference_, NonEmpty)},
        BuffersFlag(spec_),
        {"compress", "", "Compress an .npz result", Into(compress_, TrueOrFalse)},
        BackendFlag(backend_, "auto is the CPU, which is faster for files"),
        DevicesFlag(backend_),
    };
  }

  void SetFiles(const std::vector<std::string>& paths) override { paths_ = paths; }

  // Aggregation fails only because of bad input, so it runs here, with the other checks of the
  // input.
  Status Prepare() override {
    if (paths_.empty()) return Fail("there are no files to aggregate: see fedagg aggregate --help");
    if (out_.empty()) return Fail("--out FILE must say where the result goes");
    const std::filesystem::path folder = std::filesystem::path(out_).parent_path();
    if (std::error_code ignored;
        !folder.empty() && !std::filesystem::is_directory(folder, ignored)) {
      return Fail("--out: there is no folder {}", folder.string());
    }
    if (paths_.size() == 1) {
      LogWarning("there is only one update: each file is one, whatever its shape");
    }
    if (weights_ && weights_->size() != paths_.size()) {
      return Fail("--weights has {} for {}", Pluralize(weights_->size(), "weight"),
                  Pluralize(paths_.size(), "file"));
    }
    if (backend_.choice == BackendChoice::kAuto) backend_.choice = BackendChoice::kCpu;
    FEDAGG_TRY(CheckDevices(backend_));
    ResolveTrustedPosition();
    Pipeline pipeline = FEDAGG_TRY(Pipeline::Make(spec_));
    FEDAGG_TRY(pipeline.CheckCount(paths_.size()));

    std::vector<std::string> all = paths_;
    if (HasReferenceFile()) all.push_back(*reference_);
    files_ = FEDAGG_TRY(InspectAll(all));
    const std::shared_ptr<const Schema> schema = FEDAGG_TRY(ResultSchema());
    FEDAGG_TRY(CheckFormat(out_, *schema, compress_));
    for (size_t i = 0; i < files_.size(); ++i) FEDAGG_TRY(Match(*schema, i));
    FEDAGG_TRY(LoadAll(files_));
    RawRound round = FEDAGG_TRY(MakeRound(*schema));
    for (const std::string& warning : pipeline.warnings) Log(LogLevel::kWarning, warning);
    round.explain = !pipeline.IsPlainMean();

    result_ = FEDAGG_TRY(Model::Allocate(schema));
    return Aggregate(std::move(pipeline), round);
  }

  Status Run() override {
    FEDAGG_TRY(gpu_status_);
    for (const auto& [update, reason] : filtered_.left_out) {
      LogWarning("{} is left out: {}", paths_[update], reason);
    }
    TensorViews views = TensorViews::Of(*result_);
    views.metadata = SharedMetadata(std::span(files_).first(paths_.size()));
    FEDAGG_TRY(WriteModelFile(out_, views, compress_));
    Print(Report());
    return {};
  }

 private:
  Status Aggregate(Pipeline pipeline, const RawRound& round) {
    const Result<Backends> backends = OpenBackends(backend_);
    if (!backends.ok()) return DeferGpuError(backends.error());
    Backend& backend = *(backends->gpu != nullptr ? backends->gpu : backends->cpu);
    PipelineRunner runner(std::move(pipeline), backend);
    std::vector<std::byte*> out(round.schema.tensors().size());
    for (size_t i = 0; i < out.size(); ++i) out[i] = result_->tensor(i).data();
    Result<FilteredResult> filtered = AggregateFinite(runner, round, out);
    if (filtered.ok()) {
      filtered_ = *std::move(filtered);
      LogBuffers(runner.pipeline(), round.schema);
      return {};
    }
    Accelerator* const gpu = backend.accelerator();
    return gpu != nullptr && gpu->TakeDeviceError() != DeviceError::kNone
               ? DeferGpuError(filtered.error())
               : filtered.error();
  }

  // A GPU failure is not a mistake in the input, so Run reports it and Prepare does not.
  Status DeferGpuError(Error error) {
    gpu_status_ = std::move(error);
    return {};
  }

  // The user may give monna's trusted update by its position. This replaces it with the file's
  // path.
  void ResolveTrustedPosition() {
    const auto trusted = spec_.options.find("trusted");
    if (trusted == spec_.options.end()) return;
    const auto* position = std::get_if<int64_t>(&trusted->second);
    if (position != nullptr && *position >= 0 && *position < std::ssize(paths_)) {
      trusted->second = paths_[*position];
    }
  }

  bool HasReferenceFile() const { return reference_ && *reference_ != "zero"; }

  Result<std::vector<size_t>> Match(const Schema& schema, size_t file,
                                    DTypeRule accepts = MayStandFor) const {
    return MatchTensors(schema, *files_[file].tensors.schema, accepts)
        .In(fmt::format("{} does not match {}", file < paths_.size() ? paths_[file] : *reference_,
                        paths_.front()));
  }

  // The result has the names and the order of the first file. A reference is the global model, so
  // it decides the dtypes.
  Result<std::shared_ptr<const Schema>> ResultSchema() const {
    const std::shared_ptr<const Schema>& first = files_.front().tensors.schema;
    if (!HasReferenceFile()) return first;
    const Schema& reference = *files_.back().tensors.schema;
    const auto positions = FEDAGG_TRY(Match(*first, paths_.size(), [](DType model, DType update) {
      return MayStandFor(update, model);
    }));
    std::vector<TensorSpec> specs(first->tensors().begin(), first->tensors().end());
    for (size_t i = 0; i < specs.size(); ++i)
      specs[positions[i]].type = reference.tensors()[i].type;
    return Schema::Make(std::move(specs),
                        first->ordered() ? TensorOrder::kKnown : TensorOrder::kUnknown);
  }

  Result<RawUpdate> Read(const Schema& schema, size_t file) const {
    const TensorViews& views = files_[file].tensors;
    const std::vector<size_t> positions = FEDAGG_TRY(Match(schema, file));
    RawUpdate update{.tensors = TensorData(positions.size()),
                     .dtypes = std::vector<DType>(positions.size())};
    for (size_t i = 0; i < positions.size(); ++i) {
      update.tensors[positions[i]] = views.values[i].data();
      update.dtypes[positions[i]] = views.schema->tensors()[i].type.dtype;
    }
    return update;
  }

  Result<RawRound> MakeRound(const Schema& schema) const {
    RawRound round{.schema = schema, .are_steps = reference_ && !HasReferenceFile()};
    for (size_t i = 0; i < paths_.size(); ++i) {
      RawUpdate& update = round.updates.emplace_back(FEDAGG_TRY(Read(schema, i)));
      update.name = paths_[i];
      if (weights_) update.weight = (*weights_)[i];
      for (size_t tensor = 0; tensor < update.dtypes.size(); ++tensor) {
        const DType own = schema.tensors()[tensor].type.dtype;
        if (!NeedsConversion(update.dtypes[tensor], own)) continue;
        LogInfo("{} {}", paths_[i], DescribeConversion(update.dtypes[tensor], own));
        break;
      }
    }
    if (HasReferenceFile()) round.reference = FEDAGG_TRY(Read(schema, paths_.size())).tensors;
    return round;
  }

  void LogBuffers(const Pipeline& pipeline, const Schema& schema) const {
    if (const std::string buffers = DescribeBuffers(schema, filtered_.buffers);
        !buffers.empty() && !pipeline.IsPlainMean()) {
      LogInfo("the model has {}", buffers);
    }
    for (const std::string& warning : pipeline.WarningsFor(schema, filtered_.buffers))
      Log(LogLevel::kWarning, warning);
  }

  std::string Report() const {
    const auto& [kept, scores] = filtered_.ranking;
    std::vector<std::string_view> outcomes(paths_.size(), kept.empty() ? "used" : "dropped");
    for (const size_t i : kept) outcomes[i] = "kept";
    for (const auto& [update, reason] : filtered_.left_out) outcomes[update] = "left out";
    std::string table = fmt::format("{:<10}{:<12}FILE\n", "OUTCOME", "SCORE");
    for (size_t i = 0; i < paths_.size(); ++i) {
      const bool scored = !scores.empty() && !std::isnan(scores[i]);
      table +=
          fmt::format("{:<10}{:<12}{}\n", outcomes[i],
                      scored ? fmt::format("{:.4g}", scores[i]) : "-", EscapeControl(paths_[i]));
    }
    return table;
  }

  PipelineSpec spec_{.single_round = true};
  std::vector<std::string> paths_;
  std::optional<std::vector<double>> weights_;
  std::optional<std::string> reference_;
  std::string out_;
  bool compress_ = false;
  BackendOptions backend_;

  std::vector<ModelFile> files_;  // The updates, then any reference.
  Status gpu_status_;
  std::optional<Model> result_;
  FilteredResult filtered_;
};

}  // namespace

std::unique_ptr<Command> MakeAggregateCommand() { return std::make_unique<AggregateCommand>(); }

}  // namespace fedagg::cli
