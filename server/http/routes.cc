#include "server/http/routes.h"

#include "core/crypto/hash.h"
#include "core/json/json.h"
#include "core/log/log.h"
#include "server/observe/report.h"
#include "server/status/document.h"
#include "server/status/page.h"
#include "server/store/run_folder.h"

namespace fedagg::http {
namespace {

using json::Json;

constexpr const char* kJson = "application/json";
constexpr const char* kText = "text/plain; charset=utf-8";
constexpr const char* kPrometheus = "text/plain; version=0.0.4; charset=utf-8";
constexpr std::string_view kControl = "/api/control/";
constexpr std::string_view kAttempts = "/api/attempts/";
constexpr std::string_view kBearer = "Bearer ";
constexpr Duration kStuckThreshold = std::chrono::seconds(5);
constexpr uint64_t kMaxRounds = 1'000'000'000;

Response ErrorResponse(unsigned status, std::string_view reason) {
  return {status, kJson, json::Dump({{"error", reason}}, -1)};
}

bool IsReadRequest(const Request& request) {
  return request.method == "GET" || request.method == "HEAD";
}

bool IsProbe(std::string_view path) { return path == "/healthz" || path == "/readyz"; }

// True for an IP address, "localhost", and the name that the operator gave. A web page cannot use
// its own DNS server to redirect any of these.
bool IsLocalHostName(std::string_view host, std::string_view given) {
  if (host.starts_with('[')) return true;
  host = host.substr(0, host.find(':'));
  return host == given || host == "localhost" ||
         host.find_first_not_of("0123456789.") == std::string_view::npos;
}

std::string Describe(Command::Kind kind, const CommandResult& result,
                     const std::string& saved_path) {
  const std::string clients = Pluralize(result.clients, "client");
  switch (kind) {
    case Command::kStart:
      return fmt::format("ready after round {}, with {}", result.round, clients);
    case Command::kTrain:
      return fmt::format("{} round {}",
                         result.trained > 0 ? "trained to" : "nothing is left to train after",
                         result.round);
    case Command::kSync:
      return fmt::format("sent the model of round {} to {}", result.round, clients);
    case Command::kEval:
      return fmt::format("round {}  evaluations {}/{}{}", result.round, result.clients,
                         result.clients + result.evaluation->results.rejected.size(),
                         FormatFigures(result.evaluation->results, result.evaluation->server));
    case Command::kSave:
      break;
  }
  return saved_path;
}

}  // namespace

// Tokens are compared by their hashes, so that the time of a comparison reveals nothing about them.
Routes::Routes(Runtime& runtime, Metrics& metrics, Access access)
    : runtime_(runtime),
      metrics_(metrics),
      access_(std::move(access)),
      history_(runtime.folder() / kRoundsFile) {
  for (std::string& token : access_.admin_tokens) token = crypto::Sha256(token);
}

bool Routes::IsAdmin(std::string_view authorization) const {
  return authorization.starts_with(kBearer) &&
         std::ranges::count(access_.admin_tokens,
                            crypto::Sha256(authorization.substr(kBearer.size()))) > 0;
}

// Only the first one is logged, so that a stranger cannot fill the log.
Response Routes::AnswerSuperNode() {
  constexpr std::string_view kAdvice = "its --superlink must be the server's --supernodes address";
  if (!has_seen_supernode_.exchange(true)) {
    LogWarning("a SuperNode dialled the status page: {}", kAdvice);
  }
  return ErrorResponse(404, kAdvice);
}

Response Routes::Handle(const Request& request) {
  if (request.path.starts_with("/v1/fleet/")) return AnswerSuperNode();
  const std::string_view authorization = request.Header("Authorization").value_or("");
  const bool admin = IsAdmin(authorization);
  if (authorization.starts_with(kBearer) && !admin)
    return ErrorResponse(401, "that is not the admin token");
  if (request.path.starts_with(kControl)) {
    if (request.Header("Origin")) return ErrorResponse(403, "a web page may give no command");
    if (request.method != "POST") return ErrorResponse(405, "a command is given with POST");
    if (!admin) return ErrorResponse(401, "a command needs the admin token");
    return RunCommand(request.path.substr(kControl.size()), request);
  }
  if (!IsReadRequest(request)) return ErrorResponse(405, "only GET reads this");
  if (admin) return Read(request);
  if (!access_.anyone_may_read)
    return ErrorResponse(401, "without --http, reading needs the admin token");
  if (access_.only_host &&
      !IsLocalHostName(request.Header("Host").value_or(""), *access_.only_host)) {
    return ErrorResponse(403, "on loopback, the Host must be localhost or an IP address");
  }
  return Read(request);
}

Response Routes::HandlePublic(const Request& request) {
  if (IsAdmin(request.Header("Authorization").value_or(""))) return Handle(request);
  if (IsReadRequest(request) && IsProbe(request.path)) return ReadProbe(request.path);
  if (IsReadRequest(request) && request.path == "/metrics")
    return {200, kPrometheus, metrics_.Expose(runtime_.Sample(), MetricsScope::kPublic)};
  return ErrorResponse(
      401,
      "without the admin token, this address has only /metrics, /healthz and /readyz; "
      "the status page is on the address of --http");
}

Response Routes::Read(const Request& request) {
  const std::string_view path = request.path;
  if (path == "/") return {200, "text/html; charset=utf-8", LivePage()};
  if (path == "/metrics")
    return {200, kPrometheus, metrics_.Expose(runtime_.Sample(), MetricsScope::kAll)};
  if (path == "/api/status") return ReadStatus(request);
  if (path.starts_with(kAttempts)) return ReadAttempt(path.substr(kAttempts.size()));
  return IsProbe(path) ? ReadProbe(path) : ErrorResponse(404, "there is no such page");
}

Response Routes::ReadProbe(std::string_view path) const {
  if (runtime_.IsStuckFor(kStuckThreshold)) return {503, kText, "the event loop is stuck\n"};
  if (path == "/readyz" && runtime_.Gauges().ending) return {503, kText, "the run is ending\n"};
  return {200, kText, "ok\n"};
}

Response Routes::ReadStatus(const Request& request) {
  const auto from = ParseNumber<size_t>(request.Query("from").value_or("0"));
  if (!from) return ErrorResponse(400, "'from' is not a whole number");
  if (request.Query("watch")) watched_at_ = Clock::now();
  const std::lock_guard lock(mutex_);
  const LiveStatus live = runtime_.GetStatus();
  if (const Status read = history_.ReadNewLines(); !read.ok())
    return ErrorResponse(500, read.error().message);
  return {200, kJson, LiveStatusJson(live, history_, *from)};
}

Response Routes::ReadAttempt(std::string_view index) {
  const std::lock_guard lock(mutex_);
  if (const Status read = history_.ReadNewLines(); !read.ok())
    return ErrorResponse(500, read.error().message);
  const auto number = ParseNumber<size_t>(index);
  Result<std::string> record =
      number ? history_.ReadRecord(*number) : Fail("an attempt has a number");
  return record.ok() ? Response{200, kJson, *std::move(record)}
                     : ErrorResponse(404, record.error().message);
}

Response Routes::RunCommand(std::string_view step, const Request& request) {
  const auto* const name = std::ranges::find(Command::kNames, step);
  if (name == Command::kNames.end() && step != "stop")
    return ErrorResponse(404, "there is no such command");
  const auto limit = request.Query("rounds");
  const auto rounds = limit ? ParseNumber<uint64_t>(*limit) : std::nullopt;
  if (limit && (step != "train" || rounds < 1U || rounds > kMaxRounds)) {
    return ErrorResponse(400, "only 'train' takes 'rounds', a whole number from 1");
  }
  Json reply = {{"version", kStatusVersion}, {"step", step}};
  if (step == "stop") {
    if (const Status ended = runtime_.Stop(); !ended.ok())
      return ErrorResponse(409, ended.error().message);
    const uint64_t round = runtime_.Gauges().round;
    reply["round"] = round;
    reply["message"] = fmt::format("stopped after round {}", round);
    return {200, kJson, json::Dump(reply, -1)};
  }
  const auto kind = static_cast<Command::Kind>(name - Command::kNames.begin());
  const Result<CommandResult> result = runtime_.Execute({kind, rounds});
  if (!result.ok()) return ErrorResponse(409, result.error().message);
  std::error_code ignored;
  const std::string saved_path =
      std::filesystem::absolute(KeptModelPath(runtime_.folder(), result->round), ignored);
  reply["round"] = result->round;
  reply["message"] = Describe(kind, *result, saved_path);
  reply["clients"] = result->clients;
  reply["complete"] = result->complete;
  if (kind == Command::kTrain) reply["trained"] = result->trained;
  if (kind == Command::kSave) reply["path"] = saved_path;
  if (result->evaluation) reply["evaluation"] = Json::parse(ToJson(*result->evaluation));
  return {200, kJson, json::Dump(reply, -1)};
}

}  // namespace fedagg::http
