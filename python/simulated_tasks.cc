#include "python/simulated_tasks.h"

#include <nanobind/stl/shared_ptr.h>

#include "core/compress/patch_upload.h"
#include "python/gil.h"
#include "python/messages.h"

namespace fedagg::python {
namespace {

Result<Update> UploadBorrowed(const UploadTarget& target, const BorrowedTensors& tensors) {
  UploadSink sink = FEDAGG_TRY(UploadSink::Open(target, tensors.schema));
  sink.Begin(FEDAGG_TRY(sink.Reserve(Clock::now())));
  for (size_t i = 0; const Bytes& values : tensors.values) sink.Write(i++, 0, Rope({&values, 1}));
  return std::move(sink).Seal();
}

// Does what a native client and the server do with a patch.
Result<Update> UploadPatch(const Task& task, const Model& patch) {
  const PatchFormat& format = task.model.patches->format;
  auto sink =
      std::make_shared<UploadSink>(FEDAGG_TRY(UploadSink::Open(task.target, format.schema)));
  sink->Begin(FEDAGG_TRY(sink->Reserve(Clock::now())));
  const Bytes bytes = patch.tensor(0);
  FEDAGG_TRY(PatchUpload::Open(format, task.target.base.lock(), sink))->Take(Rope({&bytes, 1}));
  return std::move(*sink).Seal();
}

Result<Reply> ReplyWithTensors(const Task& task, const Tensors& tensors, TaskResponse response) {
  const BorrowedTensors borrowed = FEDAGG_TRY(BorrowedTensors::Of(tensors));
  const GilRelease unlocked;
  if (const auto& set = task.model.patches; set != nullptr && set->format.has(Coding::kStep)) {
    const Result<Model> patch = EncodePatch(
        set->format, *task.model.values, {borrowed.schema, borrowed.values}, Rounding::kUnbiased);
    if (patch.ok()) {
      response.codec = NameOf(set->format.codec);
      return Reply{task.id, std::move(response), FEDAGG_TRY(UploadPatch(task, *patch))};
    }
  }
  Update update = FEDAGG_TRY(UploadBorrowed(task.target, borrowed));
  return Reply{task.id, std::move(response), std::move(update)};
}

// The adapter answers with None if the user's client lacks the method, and with a string if the
// call failed.
Result<Reply> ToReply(const Task& task, nb::handle answer) {
  if (answer.is_none()) return Reply{task.id, NotImplemented{}};
  if (nb::isinstance<nb::str>(answer)) {
    return Error{fmt::format("{} failed: {}", NameOf(task.kind), nb::cast<std::string>(answer)),
                 ErrorCode::kTaskFailed};
  }
  if (task.kind == TaskKind::kProperties) {
    return Reply{task.id,
                 TaskResponse{.values = FromPython(FEDAGG_TRY(CastAnswer<Values>(answer)))}};
  }
  if (task.kind == TaskKind::kParameters) {
    const Tensors tensors = FEDAGG_TRY(CastAnswer<Tensors>(answer));
    if (std::get<Layout>(tensors).empty()) return Reply{task.id, NotImplemented{}};
    return ReplyWithTensors(task, tensors, {});
  }
  if (task.kind == TaskKind::kFit) {
    const auto [tensors, examples, metrics] = FEDAGG_TRY(CastAnswer<FitAnswer>(answer));
    return ReplyWithTensors(task, tensors, {.examples = examples, .values = FromPython(metrics)});
  }
  const auto [loss, examples, metrics] = FEDAGG_TRY(CastAnswer<EvaluationAnswer>(answer));
  return Reply{task.id, TaskResponse{examples, loss, FromPython(metrics)}};
}

// Tasks of one kind and with one model. Python answers each of them once, in any order.
struct TaskBatch {
  std::string kind() const { return std::string(NameOf(tasks.front().task.kind)); }

  // Returns None if this kind of task carries no model.
  nb::object CopyModel() const {
    const SealedModel& model = tasks.front().task.model.values;
    if (model == nullptr) return nb::none();
    return ToPython(ValueOf<std::runtime_error>(model->Copy()));
  }

  nb::list ListTasks() const {
    nb::list list;
    for (const auto& [client, task] : tasks)
      list.append(nb::make_tuple(client, ToPython(task.config)));
    return list;
  }

  void SetAnswer(size_t position, nb::handle answer) {
    const Task& task = tasks.at(position).task;
    Result<Reply> reply = ToReply(task, answer);
    replies[position] = reply.ok() ? *std::move(reply) : Reply{task.id, reply.error()};
  }

  std::vector<ClientTask> tasks;
  std::vector<bool> buffers;
  std::vector<Reply> replies = std::vector<Reply>(tasks.size());
};

}  // namespace

Result<std::vector<Reply>> RunTasksInPython(CallQueue& queue, std::vector<ClientTask> tasks,
                                            std::vector<bool> buffers) {
  const auto batch = std::make_shared<TaskBatch>(TaskBatch{std::move(tasks), std::move(buffers)});
  FEDAGG_TRY(
      queue.Invoke(std::make_shared<Call>("run_tasks", [batch] { return nb::make_tuple(batch); })));
  batch->tasks.clear();  // Python may still hold the batch, which must not keep the model alive.
  return std::move(batch->replies);
}

void BindTaskBatch(nb::module_& module) {
  nb::class_<TaskBatch>(module, "TaskBatch")
      .def_prop_ro("kind", &TaskBatch::kind)
      .def_ro("buffers", &TaskBatch::buffers)
      .def("copy_model", &TaskBatch::CopyModel)
      .def("tasks", &TaskBatch::ListTasks)
      .def("answer", &TaskBatch::SetAnswer, nb::arg(), nb::arg().none());
}

}  // namespace fedagg::python
