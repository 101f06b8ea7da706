#include "server/transport/supernode/replies.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "core/text/text.h"
#include "proto/limits.h"
#include "server/transport/app_settings.h"
#include "server/transport/supernode/arrays.h"
#include "server/transport/supernode/requests.h"

namespace fedagg::supernode {
namespace {

// The codes of Flower's errors.
constexpr int64_t kAppNotLoaded = 1;
constexpr int64_t kAppRaised = 2;
constexpr int64_t kFabNotVerified = 7;
constexpr int64_t kAppCrashed = 8;

// The parts of a reply. `arrays` points into the records, and is null if the task has no tensors.
struct Contents {
  Answer answer;
  const std::vector<fleet::ReceivedArray>* arrays = nullptr;
};

// The reason looks like "<class 'ValueError'>:<'the text'>".
std::string_view ExceptionTypeIn(std::string_view reason) {
  constexpr std::string_view kStart = "<class '";
  if (!reason.starts_with(kStart)) return "an exception";
  reason.remove_prefix(kStart.size());
  reason = reason.substr(0, reason.find('\''));
  return reason.substr(reason.rfind('.') + 1, 64);
}

template <typename Map>
Result<const typename Map::mapped_type*> OnlyRecord(const Map& records, std::string_view type) {
  if (records.size() == 1) return &records.begin()->second;
  return Fail("its reply has {} {}s, not 1", records.size(), type);
}

template <typename Map>
Result<const typename Map::mapped_type*> RecordAt(const Map& records, const std::string& key) {
  if (const auto entry = records.find(key); entry != records.end()) return &entry->second;
  return Fail("its reply has no record '{}'", key);
}

Result<ScalarMap> ConfigAt(const fleet::Records& records, const std::string& key) {
  Result<ScalarMap> values = *FEDAGG_TRY(RecordAt(records.configs, key));
  return std::move(values).In(key);
}

// Removes the weight from the metrics. A float is accepted if it is a whole number.
Result<int64_t> TakeExamples(ScalarMap& metrics, const std::string& key) {
  const auto entry = metrics.extract(key);
  if (entry.empty()) return Fail("its MetricRecord has no '{}'", key);
  if (const auto* count = std::get_if<int64_t>(&entry.mapped())) return *count;
  const std::optional<double> number = AsNumber(entry.mapped());
  if (number && *number == std::trunc(*number) && std::abs(*number) < 0x1p63) {
    return static_cast<int64_t>(*number);
  }
  return Fail("{} must be a whole number, not {}", key, Truncate(ToString(entry.mapped()), 32));
}

std::optional<double> AsLoss(const Scalar& value) {
  const auto* number = std::get_if<double>(&value);  // It may be NaN, which the caller must see.
  return number != nullptr ? *number : AsNumber(value);
}

// Flower has no key for the loss. This takes a usual key, or else the only key that has the word.
std::optional<double> LossIn(const ScalarMap& metrics) {
  std::map<std::string, double> losses;
  for (const auto& [key, value] : metrics) {
    std::string name = LowerCase(key);
    std::erase_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; });
    const std::optional<double> loss = AsLoss(value);
    if (loss && name.find("loss") != name.npos) losses.emplace(name, *loss);
  }
  for (const char* usual : {"loss", "evalloss", "valloss", "validationloss", "testloss"}) {
    if (losses.contains(usual)) return losses.at(usual);
  }
  return losses.size() == 1 ? std::optional(losses.begin()->second) : std::nullopt;
}

Result<Contents> ReadMessageApi(const Task& task, const fleet::Records& records) {
  TaskResponse response{.values = *FEDAGG_TRY(OnlyRecord(records.metrics, "MetricRecord"))};
  response.examples =
      FEDAGG_TRY(TakeExamples(response.values, AppSetting(task, app_key::kWeightKey)));
  if (task.kind == TaskKind::kFit) {
    return Contents{std::move(response), FEDAGG_TRY(OnlyRecord(records.arrays, "ArrayRecord"))};
  }
  response.loss = LossIn(response.values);
  return Contents{std::move(response)};
}

Result<Contents> ReadLegacy(const Task& task, const fleet::Records& records) {
  const std::string prefix = task.kind == TaskKind::kFit ? "fitres." : "evaluateres.";
  const ScalarMap status = FEDAGG_TRY(ConfigAt(records, prefix + "status"));
  if (FindNumber(status, "code") != 0) return Contents{NotImplemented{}};
  ScalarMap counts = *FEDAGG_TRY(RecordAt(records.metrics, prefix + "num_examples"));
  TaskResponse response{.examples = FEDAGG_TRY(TakeExamples(counts, "num_examples"))};
  response.values = FEDAGG_TRY(ConfigAt(records, prefix + "metrics"));
  if (task.kind == TaskKind::kFit) {
    return Contents{std::move(response),
                    FEDAGG_TRY(RecordAt(records.arrays, prefix + "parameters"))};
  }
  response.loss = LossIn(*FEDAGG_TRY(RecordAt(records.metrics, prefix + "loss")));
  return Contents{std::move(response)};
}

Result<Contents> ReadContents(const Task& task, const fleet::Records& records) {
  if (CarriesModel(task.kind)) {
    return IsForLegacyApp(task) ? ReadLegacy(task, records) : ReadMessageApi(task, records);
  }
  if (task.kind == TaskKind::kParameters) {
    const auto* arrays = FEDAGG_TRY(OnlyRecord(records.arrays, "ArrayRecord"));
    return arrays->empty() ? Contents{NotImplemented{}} : Contents{TaskResponse{}, arrays};
  }
  const Result<ScalarMap>* values = FEDAGG_TRY(OnlyRecord(records.configs, "ConfigRecord"));
  return Contents{TaskResponse{.values = FEDAGG_TRY(*values)}};
}

Result<Reply> ReadReply(const Task& task, const std::string& message_id,
                        const fleet::ReceivedObjects& objects, TimePoint since) {
  const fleet::Records records = FEDAGG_TRY(fleet::ReadRecords(message_id, objects));
  Contents contents = FEDAGG_TRY(ReadContents(task, records));
  Reply reply{task.id, std::move(contents.answer)};
  if (contents.arrays != nullptr) {
    reply.update = FEDAGG_TRY(ReceiveArrays(*contents.arrays, task.target, since));
  }
  return reply;
}

}  // namespace

// The factor allows for float64 in place of 16-bit floats, and for a second record of that size.
uint64_t MaxReplyBytes(const Task& task) {
  constexpr uint64_t kBesidesTensors = uint64_t{64} << 20;
  if (task.kind == TaskKind::kProperties || task.kind == TaskKind::kPlan) {
    return 4 * kMaxEnvelopeBytes;
  }
  const uint64_t largest = std::min<uint64_t>(task.target.max_model_bytes, kMaxModelBytes);
  const bool may_settle_layout = task.kind == TaskKind::kParameters ||
                                 (task.kind == TaskKind::kFit &&
                                  (task.target.store == nullptr || task.target.accepts_proposals));
  const uint64_t known = task.model.values != nullptr ? task.model.values->schema().byte_size() : 0;
  return kBesidesTensors + std::max(8 * known, may_settle_layout ? largest : 0);
}

Answer ToAnswer(const fleet::Failure& failure) {
  const auto failed = [](std::string_view what) {
    return Error{fmt::format("it failed: {}", what), ErrorCode::kTaskFailed};
  };
  const std::string& reason = failure.reason();
  switch (failure.code()) {
    case kAppNotLoaded:
      return failed("the node cannot load the ClientApp (see the node's log)");
    case kFabNotVerified:
      return failed("the node has --trusted-entities, and fedagg does not sign the app");
    case kAppCrashed:
      return failed("the ClientApp's process died");
    case kAppRaised:
      for (const char* type : {"train", "evaluate"}) {
        const auto missing = fmt::format("<class 'ValueError'>:<'No {} function registered", type);
        if (reason.starts_with(missing)) return NotImplemented{};
      }
      return failed(fmt::format("{} (its text is in the node's log)", ExceptionTypeIn(reason)));
    default:
      return failed(fmt::format("the app replied with error {}", failure.code()));
  }
}

Reply ToReply(const Task& task, const std::string& message_id,
              const fleet::ReceivedObjects& objects, TimePoint since) {
  Result<Reply> reply = ReadReply(task, message_id, objects, since);
  return reply.ok() ? *std::move(reply) : Reply{task.id, reply.error()};
}

}  // namespace fedagg::supernode
