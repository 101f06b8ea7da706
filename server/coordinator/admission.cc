#include "server/coordinator/admission.h"

#include <utility>

#include "proto/client_name.h"
#include "server/coordinator/task_results.h"

namespace fedagg {
namespace {

ClaimedName NameIn(const ScalarMap& properties) {
  const auto entry = properties.find("name");
  if (entry == properties.end()) return std::nullopt;
  if (std::holds_alternative<Blob>(entry->second)) return Fail("its name is bytes, not text");
  std::string name = ToString(entry->second);
  FEDAGG_TRY(CheckClientName(name));
  return name;
}

ScalarMap PropertiesIn(const Answer& answer) {
  const auto* response = std::get_if<TaskResponse>(&answer);
  return response != nullptr ? response->values : ScalarMap();
}

}  // namespace

Connection* Admission::OnJoined(const event::Joined& joined) {
  if (clients_.Find(joined.connection) != nullptr) return nullptr;
  // The limit is doubled here, because a new connection may replace a dead connection that we have
  // not noticed. We know that only when the client reports its name.
  if (clients_.size() >= 2 * plan_.max_clients) {
    step_.Warn("turned away {}: {}", joined.peer, AtCapacityMessage());
    step_.Emit(effect::Disconnect{joined.connection, AtCapacityMessage()});
    return nullptr;
  }
  Connection& connection = clients_.Add(joined.connection, joined.peer);
  connection.proven_name = joined.name;
  connection.credential = joined.credential;
  connection.masking = joined.masking.value_or(secure::ClientTerms());
  return &connection;
}

void Admission::OnLeft(const Connection& connection, const event::Left& left,
                       ClientListener& listener) {
  if (left.will_reconnect && connection.introduced) {
    clients_.reconnects().OnLost(step_.now(), connection.task.has_value());
  }
  listener.OnLeft(connection, left.reason);
  clients_.Remove(connection);
}

void Admission::OnProperties(Connection& connection, Answer answer, uint64_t next_round,
                             ClientListener& listener) {
  connection.properties_round = next_round;
  connection.properties_time = step_.now();
  ApplyProvenName(connection, answer);
  if (connection.introduced) return Refresh(connection, answer);
  Introduce(connection, answer, listener);
}

// A client keeps its proven name, even if it can report nothing else about itself.
void Admission::ApplyProvenName(const Connection& connection, Answer& answer) {
  if (connection.proven_name.empty()) return;
  if (const auto* error = std::get_if<Error>(&answer)) {
    step_.Warn("no properties from {}: {}", connection.proven_name, error->message);
  }
  if (!std::holds_alternative<TaskResponse>(answer)) answer = TaskResponse{};
  std::get<TaskResponse>(answer).values["name"] = connection.proven_name;
}

void Admission::Introduce(Connection& connection, const Answer& answer, ClientListener& listener) {
  connection.introduced = true;
  const ScalarMap properties = PropertiesIn(answer);
  const ClaimedName claim = NameIn(properties);
  const bool named = claim.ok() && *claim;
  if (const Connection* older = named ? clients_.Find(**claim) : nullptr) {
    // The newer connection wins, because the older may be dead without our knowing it yet.
    const auto reason = fmt::format("a newer connection, from {}, took the name", connection.peer);
    step_.Warn("dropped {} at {}: {}", older->name, older->peer, reason);
    Disconnect(*older, reason, listener);
  } else if (const auto reason = WhyNotAdmitted(claim)) {
    step_.Warn("turned away {}: {}", connection.peer, *reason);
    return Disconnect(connection, *reason, listener);
  } else {
    clients_.reconnects().OnJoined(step_.now());
  }

  // If the survey ended before this answer, the quorum knows the client by its temporary name.
  Quorum& quorum = membership_.quorum();
  const bool was_expected = quorum.StopExpecting(connection.name);
  if (named) clients_.Rename(connection, **claim);

  ClientRecord& history = clients_.ChangeHistory(connection.name);
  history.note = !std::holds_alternative<TaskResponse>(answer)
                     ? WhyUnusable(TaskKind::kProperties, answer)
                 : claim.ok() ? ""
                              : claim.error().message;
  const bool faulty = !claim.ok() || std::holds_alternative<Error>(answer);
  step_.Emit(effect::LogLine{
      faulty ? LogLevel::kWarning : LogLevel::kInfo,
      fmt::format("{} {} from {}{}{}", connection.name, history.joins > 1 ? "rejoined" : "joined",
                  connection.peer, history.note.empty() ? "" : "; ", history.note)});

  SetProperties(connection, membership_.OnAdmitted(history, properties));
  if (was_expected && !connection.profile.unmet) quorum.Expect(connection.name);
  for (const std::string_view key : UnrankableKeys(properties, plan_.selection)) {
    step_.Warn("{} of {} is not a number, so it ranks as unknown", key, connection.name);
  }
  listener.OnIntroduced(connection);
}

// A connection keeps its name, because the name may be bound to a credential. It also keeps its old
// properties if it reports no new properties.
void Admission::Refresh(Connection& connection, const Answer& answer) {
  ScalarMap fresh = PropertiesIn(answer);
  ScalarMap old = clients_.ChangeHistory(connection.name).properties;
  fresh.erase("name");
  if (fresh.empty()) return SetProperties(connection, std::move(old));
  fresh.insert(old.extract("name"));
  SetProperties(connection, std::move(fresh));
}

void Admission::SetProperties(Connection& connection, ScalarMap properties) {
  const Profile before =
      std::exchange(connection.profile, Profile::Of(properties, plan_.selection));
  const Profile& profile = connection.profile;
  ClientRecord& history = clients_.ChangeHistory(connection.name);
  history.hardware_class = profile.hardware_class;
  history.unmet = profile.unmet ? *profile.unmet + RequiredValues(properties, plan_.selection) : "";
  history.properties = std::move(properties);
  if (profile.unmet != before.unmet) {
    step_.Info("{} {}", connection.name, profile.unmet ? history.unmet : "now meets --require");
  }
  if (profile.hardware_class != before.hardware_class) {
    step_.Info("{} is of {}", connection.name,
               profile.hardware_class.empty() ? "no class" : "class " + profile.hardware_class);
  }
}

std::optional<std::string> Admission::WhyNotAdmitted(const ClaimedName& name) const {
  // The first comparison avoids a pass over all clients in the usual case.
  if (clients_.size() > plan_.max_clients && clients_.Count().introduced > plan_.max_clients) {
    return AtCapacityMessage();
  }
  return membership_.WhyNotAdmitted(name);
}

std::string Admission::AtCapacityMessage() const {
  return fmt::format("the server is at its --max-clients of {}", plan_.max_clients);
}

void Admission::Disconnect(const Connection& connection, const std::string& reason,
                           ClientListener& listener) {
  step_.Emit(effect::Disconnect{connection.id, reason});
  listener.OnLeft(connection, reason);
  clients_.Remove(connection);
}

}  // namespace fedagg
