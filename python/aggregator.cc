#include "python/aggregator.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <mutex>
#include <stdexcept>

#include "core/aggregate/aggregate_finite.h"
#include "core/backend/cpu/cpu_backend.h"
#include "core/backend/loader.h"
#include "core/update/match.h"
#include "python/direct_rule.h"
#include "python/gil.h"
#include "python/gpu_error.h"
#include "python/gpu_lock.h"
#include "python/model_view.h"
#include "python/privacy_budget.h"
#include "python/round_memory.h"
#include "python/saved_state.h"
#include "python/values.h"

namespace fedagg::python {
namespace {

using Value = std::variant<bool, int64_t, uint64_t, double, std::string>;
using Values = std::map<std::string, Value>;

ScalarMap ToScalars(const Values& values) {
  ScalarMap scalars;
  for (const auto& [key, value] : values) {
    scalars[key] = std::visit([](const auto& held) { return Scalar(held); }, value);
  }
  return scalars;
}

bool MayStandForByName(const std::string& sent, const std::string& own) {
  const Result<DType> from = ToDType(sent);
  const Result<DType> to = ToDType(own);
  return from.ok() && to.ok() && MayStandFor(*from, *to);
}

// Returns the name of the dtype and the shape of each array.
nb::list DescribeTypes(const ModelView& model) {
  nb::list types;
  for (const TensorType& type : model.Types()) {
    types.append(nb::make_tuple(NameOf(type.dtype), nb::tuple(nb::cast(type.shape))));
  }
  return types;
}

// Consecutive calls usually have the same model, so the last schema is cached.
std::shared_ptr<const Schema> SchemaOf(const ModelView& model,
                                       std::span<const std::string_view> names) {
  static std::shared_ptr<const Schema> last;  // Guarded by the GIL.
  if (last != nullptr && model.HasTypesOf(*last) &&
      std::ranges::equal(names, last->tensors(), {}, {}, &TensorSpec::name)) {
    return last;
  }
  if (names.size() != model.arrays().size()) throw std::invalid_argument("a name is missing");
  if (names.empty()) throw std::invalid_argument("the model has no tensors");
  std::vector<TensorSpec> tensors;
  for (TensorType& type : model.Types()) {
    tensors.push_back({std::string(names[tensors.size()]), std::move(type)});
  }
  return last = ValueOf(Schema::Make(std::move(tensors)));
}

// Throws unless a round on `gpu` can use the memory of `view` for the tensors of `model`.
void CheckUsable(const ModelView* view, const ModelView& model, std::optional<int> gpu) {
  if (view == nullptr || !view->Fits(model)) {
    throw std::invalid_argument("an array of the wrong shape or dtype");
  }
  if (view->gpu() && view->gpu() != gpu) throw std::invalid_argument("an array on another GPU");
}

// The native part of fedagg.Aggregator. It keeps the state of one pipeline between rounds. Any
// thread may call it, and rounds run one at a time.
class Aggregator {
 public:
  // If `is_own_rule`, then `rule` is only a name, and each call of Run gives the function.
  Aggregator(std::string rule, bool is_own_rule, std::optional<size_t> byzantine,
             const Values& options, std::vector<std::string> pre, std::string optimizer,
             const Values& optimizer_options, BufferList buffers, bool single_round,
             const std::optional<PrivacyBudget::Arguments>& privacy, const std::string& backend,
             std::string modules)
      : modules_(std::move(modules)) {
    if (privacy) budget_ = ValueOf(PrivacyBudget::Make(*privacy));
    const auto call_rule = [this](const auto& updates) { return (*own_rule_)(updates); };
    Pipeline pipeline = ValueOf(
        Pipeline::Make({.rule = std::move(rule),
                        .byzantine = byzantine,
                        .options = ToScalars(options),
                        .pre = std::move(pre),
                        .optimizer = std::move(optimizer),
                        .optimizer_options = ToScalars(optimizer_options),
                        .privacy = budget_ ? std::optional(budget_->noise()) : std::nullopt,
                        .buffers = std::move(buffers),
                        .single_round = single_round,
                        .byzantine_spelling = "byzantine=F",
                        .buffers_spelling = "buffers=\"{}\"",
                        .make_rule = is_own_rule ? OwnRuleFactory(call_rule, false) : nullptr}));
    if (ValueOf(ParseBackendChoice(backend).In("backend")) == BackendChoice::kCuda) {
      ValueOf<GpuError>(FindCudaModule(modules_).In("cannot use CUDA"));
    }
    runner_.emplace(std::move(pipeline), *cpu_);
  }

  ~Aggregator() { LeaveGpu(); }

  const Pipeline& pipeline() const { return runner_->pipeline(); }

  // The result has the types of `reference`, or of the first update if that is null.
  nb::tuple Run(const std::vector<std::string_view>& tensor_names,
                const std::vector<const ModelView*>& updates, std::vector<std::string> names,
                const std::vector<double>& weights, const ModelView* reference, bool are_steps,
                const ModelView& out, bool explain, std::optional<int> gpu, nb::handle own_rule) {
    if (updates.empty() || updates.front() == nullptr) throw std::invalid_argument("no updates");
    const ModelView& model = reference != nullptr ? *reference : *updates.front();
    const std::shared_ptr<const Schema> schema = SchemaOf(model, tensor_names);
    RawRound round{.schema = *schema, .are_steps = are_steps, .explain = explain};
    for (size_t i = 0; i < updates.size(); ++i) {
      CheckUsable(updates[i], model, gpu);
      round.updates.push_back({std::move(names.at(i)), weights.at(i)});
    }
    CheckUsable(&model, model, gpu);
    CheckUsable(&out, model, gpu);
    if (!out.OtherDTypes(model).empty()) throw std::invalid_argument("an output of another dtype");

    const auto [left_out, ranking, buffers] = [&] {
      const GilRelease unlocked;
      const RoundMemory memory(updates, reference, out, round);
      const std::lock_guard lock(mutex_);
      if (budget_) ValueOf(budget_->CheckAllowsAnother());
      own_rule_.emplace(own_rule);
      if (schema_ != nullptr &&
          (schema_ == schema || std::ranges::equal(schema_->tensors(), schema->tensors()))) {
        round.buffers = buffers_;
      }
      FilteredResult filtered = gpu ? RunOnGpu(*gpu, round, memory) : RunOnCpu(round, memory);
      schema_ = schema;
      buffers_ = filtered.buffers;
      return filtered;
    }();
    return nb::make_tuple(ranking.kept, ranking.scores, left_out,
                          pipeline().WarningsFor(*schema, buffers));
  }

  // Returns the fields of fedagg.Privacy, or nothing without differential privacy.
  std::optional<std::tuple<double, double, double, double>> DescribePrivacy() {
    const GilRelease unlocked;
    const std::lock_guard lock(mutex_);
    if (!budget_) return std::nullopt;
    return std::tuple(budget_->Epsilon(), budget_->delta(), budget_->noise().noise_multiplier,
                      runner_->privacy()->clip());
  }

  // Returns the state as plain values, which Restore takes.
  nb::tuple Save() {
    SavedState saved;
    Layout layout;
    std::vector<bool> buffers;
    uint64_t releases = 0;
    {
      const GilRelease unlocked;
      const std::lock_guard lock(mutex_);
      saved = SavedState::Of(*runner_);
      if (schema_ != nullptr) layout = ToLayout(*schema_);
      buffers = buffers_;
      if (budget_) releases = budget_->releases();
    }
    nb::list tensors;
    for (const std::string& bytes : saved.tensors)
      tensors.append(nb::bytes(bytes.data(), bytes.size()));
    return nb::make_tuple(saved.rounds, saved.blocks, tensors, layout, buffers, releases);
  }

  // Call it before any other thread has this object.
  void Restore(uint64_t rounds, decltype(SavedState::blocks) blocks,
               const std::vector<nb::bytes>& tensors, const Layout& layout,
               std::vector<bool> buffers, uint64_t releases) {
    while (budget_ && budget_->releases() < releases) budget_->Charge();
    if (rounds == 0) return;
    if (buffers.size() != layout.size()) throw std::invalid_argument("the saved state is damaged");
    SavedState saved{rounds, std::move(blocks)};
    for (const nb::bytes& bytes : tensors) saved.tensors.emplace_back(bytes.c_str(), bytes.size());
    ValueOf(saved.RestoreTo(*runner_));
    schema_ = ValueOf(ToSchema(layout));
    buffers_ = std::move(buffers);
  }

 private:
  // Throws what a user's rule raised. A round that drew noise is charged even if it fails. It is
  // charged once, because the caller sees only its last draw.
  Result<FilteredResult> Aggregate(const RawRound& round, const RoundMemory& memory) {
    const uint64_t earlier_draws = budget_ ? runner_->privacy()->releases() : 0;
    Result<FilteredResult> result = AggregateFinite(*runner_, round, memory.out());
    if (budget_ && runner_->privacy()->releases() > earlier_draws) budget_->Charge();
    std::exchange(own_rule_, std::nullopt)->Rethrow();
    return result;
  }

  // Freeing an optimiser's memory makes its GPU the current device, so it needs that GPU's lock.
  void LeaveGpu() {
    std::optional<ScopedGpuLock> gpu_lock;
    if (const auto gpu = std::exchange(gpu_, std::nullopt); gpu && pipeline().optimizer)
      gpu_lock.emplace(*gpu);
    runner_->MoveTo(*cpu_);
  }

  FilteredResult RunOnCpu(const RawRound& round, const RoundMemory& memory) {
    LeaveGpu();
    return ValueOf(Aggregate(round, memory));
  }

  FilteredResult RunOnGpu(int device, const RawRound& round, const RoundMemory& memory) {
    if (gpu_ != device) LeaveGpu();
    ScopedGpuLock gpu_lock(device);
    Backend& backend = *ValueOf<GpuError>(gpu_lock.Open(modules_).In("cannot use CUDA"));
    Accelerator& gpu = *backend.accelerator();
    gpu.TakeDeviceError();
    // The library that owns the arrays may still be writing to them, on any of its streams.
    if (memory.any_on_gpu()) ValueOf<GpuError>(gpu.WaitForDevices());
    ValueOf<GpuError>(memory.CopyInputsFrom(gpu));
    runner_->MoveTo(backend);
    gpu_ = device;
    Result<FilteredResult> result = Aggregate(round, memory);
    FilteredResult filtered = gpu.TakeDeviceError() == DeviceError::kNone
                                  ? ValueOf(std::move(result))
                                  : ValueOf<GpuError>(std::move(result));
    // The round is already committed, so this must not raise a GpuError. After a GpuError the
    // caller repeats the round on the CPU, and the optimiser would step twice.
    ValueOf<std::runtime_error>(memory.CopyOutputsTo(gpu).In("the GPU failed"));
    return filtered;
  }

  std::string modules_;
  std::unique_ptr<Backend> cpu_ = MakeCpuBackend();
  std::mutex mutex_;
  std::optional<PipelineRunner> runner_;  // Guarded by mutex_, except for its constant pipeline.
  std::optional<PrivacyBudget> budget_;   // Guarded by mutex_.
  std::optional<int> gpu_;                // The GPU that `runner_` is on. Guarded by mutex_.
  std::optional<DirectRuleCaller> own_rule_;  // Set during a round. Guarded by mutex_.
  // The last round's schema, and the buffers that were recognised in it. Guarded by mutex_.
  std::shared_ptr<const Schema> schema_;
  std::vector<bool> buffers_;
};

}  // namespace

void BindAggregator(nb::module_& module) {
  module.def("may_stand_for", MayStandForByName);
  nb::class_<ArrayReader>(module, "ArrayReader")
      .def_static("for_numpy", ArrayReader::ForNumpy)
      .def_static("for_torch", ArrayReader::ForTorch, nb::arg("exchange_api").none(),
                  nb::arg("to_capsule"), nb::arg("is_negated"))
      .def_static("for_cupy", ArrayReader::ForCupy, nb::arg("to_capsule"));
  nb::class_<ModelView>(module, "ModelView")
      .def(nb::init<nb::handle, const nb::list&, std::optional<int>, const nb::callable&,
                    const nb::callable&>())
      .def("types", DescribeTypes)
      .def("fits", &ModelView::Fits)
      .def("other_dtypes", &ModelView::OtherDTypes);
  nb::class_<Aggregator>(module, "Aggregator")
      .def(nb::init<std::string, bool, std::optional<size_t>, const Values&,
                    std::vector<std::string>, std::string, const Values&, BufferList, bool,
                    const std::optional<PrivacyBudget::Arguments>&, const std::string&,
                    std::string>(),
           nb::arg("rule"), nb::arg("is_own_rule"), nb::arg("byzantine").none(), nb::arg("options"),
           nb::arg("pre"), nb::arg("optimizer"), nb::arg("optimizer_options"),
           nb::arg("buffers").none(), nb::arg("single_round"), nb::arg("privacy").none(),
           nb::arg("backend"), nb::arg("modules"))
      .def_prop_ro("description", [](const Aggregator& self) { return self.pipeline().Describe(); })
      .def_prop_ro("warnings", [](const Aggregator& self) { return self.pipeline().warnings; })
      .def_prop_ro("least_updates",
                   [](const Aggregator& self) { return self.pipeline().MinUpdates(); })
      .def_prop_ro("privacy", &Aggregator::DescribePrivacy)
      .def("run", &Aggregator::Run, nb::arg("tensor_names"), nb::arg("updates"), nb::arg("names"),
           nb::arg("weights"), nb::arg("reference").none(), nb::arg("are_steps"), nb::arg("out"),
           nb::arg("explain"), nb::arg("gpu").none(), nb::arg("own_rule").none())
      .def("save", &Aggregator::Save)
      .def("restore", &Aggregator::Restore);
  BindRuleUpdates(module);
}

}  // namespace fedagg::python
