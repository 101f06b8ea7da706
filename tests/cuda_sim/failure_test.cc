// Makes each call to CUDA and NCCL fail in turn, and checks how the back end reacts.

#include <cmath>
#include <set>

#include "tests/conformance/conformance.h"
#include "tests/cuda_sim/simulated.h"

namespace fedagg {
namespace {

using sim::Failure;

// Runs each primitive and returns the results. The input values are integers, so that sums are
// exact however they are divided among the devices.
Result<Matrix> UseEverything(Backend& backend, const Rows& many) {
  const Rows rows{many.dtype, many.data.first(4), many.columns};
  const size_t row_bytes = rows.columns * SizeOf(rows.dtype);
  std::vector outputs(4, Output(rows.dtype, rows.columns));

  Accelerator& gpu = *backend.accelerator();
  const auto input = FEDAGG_TRY(gpu.NewMirror(rows.dtype, {rows.data[2], row_bytes}));
  const auto output = FEDAGG_TRY(gpu.NewMirror(rows.dtype, {outputs[0].data(), row_bytes}));
  if (input != nullptr) FEDAGG_TRY(input->Upload());
  FEDAGG_TRY(backend.Combine(rows, Values(rows.count(), 1), 4, outputs[0].data()));
  if (output != nullptr) FEDAGG_TRY(output->Download(outputs[0].data()));

  const Mixing mixing{{{{0, 0.5}, {1, 0.5}}, {{2, 1}}}, {0, 1}};
  FEDAGG_TRY(backend.OrderedMean({rows, &mixing}, Window::Median(2), outputs[1].data()));
  const auto sum = FEDAGG_TRY(NewSum(backend, rows.dtype, rows.columns));
  FEDAGG_TRY(sum->Add(std::array{rows.data[0]}, 3));
  FEDAGG_TRY(sum->Read(3, std::array{outputs[2].data()}));
  SymmetricMatrix small(rows.count() - 1);
  FEDAGG_TRY(backend.Gram(rows, small));
  SymmetricMatrix large(many.count() - 1);
  FEDAGG_TRY(backend.Gram(many, large));
  Values norms(rows.count() - 1);
  FEDAGG_TRY(backend.Norms(rows, norms));

  MomentState state = *MomentState::Allocate(rows.dtype, rows.columns);
  std::copy_n(rows.data[1], row_bytes, outputs[3].data());
  for (int step = 0; step < 2; ++step, state.Commit()) {
    const auto moments = FEDAGG_TRY(backend.NewMoments(std::array{&state}));
    FEDAGG_TRY(moments->Step({StepKind::kAdam, 1, 0.9, 0.9, 1}, std::array{rows.data[0]},
                             std::array{outputs[3].data()}));
  }
  const bool found =
      FEDAGG_TRY(FindNotFinite(backend, {rows.dtype, rows.data.subspan(2, 1), rows.columns}))
          .has_value();
  FEDAGG_TRY(gpu.MeasureBandwidth(100));
  FEDAGG_TRY(gpu.WaitForDevices());

  Matrix results = {norms, {small(0, 2), large(32, 5), found ? 1.0 : 0.0}};
  for (const Output& each : outputs) results.push_back(each.values());
  return results;
}

class Failures : public testing::TestWithParam<Failure> {
 protected:
  static Matrix WholeNumbers() {
    Random random(4);
    Matrix matrix = RandomMatrix(DType::kF32, 34, 200, random, 0, 20);
    for (Values& row : matrix) {
      for (double& value : row) value = std::rint(value);
    }
    return matrix;
  }

  static Result<std::unique_ptr<Backend>> Open() {
    sim::Configure({sim::Schedule::kRandom});
    return sim::Open({0, 1}, {.input = 1024, .run_columns = 64});
  }

  EncodedRows encoded{DType::kF32, WholeNumbers()};
  Matrix expected = *UseEverything(**Open(), encoded.rows());
};

INSTANTIATE_TEST_SUITE_P(AtEachCall, Failures,
                         testing::Values(Failure::kOnce, Failure::kOutOfMemory,
                                         Failure::kPermanent));

TEST_P(Failures, AreReportedOrRecoveredFromAndLeakNothing) {
  std::set<std::string_view> failed_calls;
  for (size_t calls = 0;; ++calls) {
    ASSERT_EQ(sim::LiveResources(), 0);
    sim::FailAfter(calls, GetParam());
    const auto backend = Open();
    const bool opened_without_nccl =
        backend.ok() && (*backend)->Describe().find("joined by the host") != std::string::npos;
    const auto result = backend.ok() ? UseEverything(**backend, encoded.rows()) : backend.error();
    const std::string_view call = sim::TakeFailure();
    if (call.empty()) break;
    failed_calls.insert(call);
    SCOPED_TRACE(fmt::format("call {}, {}", calls, call));

    if (result.ok()) {  // The back end can work without NCCL, and without a mirror.
      if (!opened_without_nccl) {
        ASSERT_THAT(call, testing::AnyOf("cudaMalloc", "cudaSetDevice"));
      }
      ASSERT_EQ(*result, expected);
      continue;
    }
    ASSERT_THAT(result, FailsWith(" failed while "));
    if (!backend.ok()) continue;
    const DeviceError error_kind = (*backend)->accelerator()->TakeDeviceError();
    const bool for_memory = GetParam() == Failure::kOutOfMemory
                                ? !call.starts_with("nccl")
                                : GetParam() == Failure::kOnce && call.starts_with("cudaMalloc");
    ASSERT_EQ(error_kind, for_memory ? DeviceError::kOutOfMemory : DeviceError::kFault);
    if (GetParam() == Failure::kOnce) {
      ASSERT_EQ(*UseEverything(**backend, encoded.rows()), expected);
    }
  }
  EXPECT_THAT(failed_calls,
              testing::IsSupersetOf({"cudaMalloc", "cudaLaunchKernelEx", "cudaEventRecord",
                                     "ncclAllReduce", "ncclGroupEnd", "cudaStreamQuery"}));
}

}  // namespace
}  // namespace fedagg
