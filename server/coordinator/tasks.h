#pragma once

#include <optional>
#include <set>
#include <string>

#include "server/coordinator/client_registry.h"
#include "server/coordinator/quorum.h"
#include "server/coordinator/step_context.h"

// Functions for one task on one connection, from the request to the answer.
namespace fedagg {

// The config of a task that carries the model.
ScalarMap TaskConfig(const RunPlan& plan, const Connection& connection, TaskKind kind,
                     uint64_t round);

// The connection must have no open task.
void SendTask(StepContext& step, Connection& connection, TaskKind kind, ScalarMap config = {},
              std::shared_ptr<const secure::Request> secure = nullptr);

// Closes and returns the connection's open task, and logs the answer's warning and conversion.
// Returns nothing, and does nothing, if the reply is for another task.
std::optional<OpenTask> CloseTask(StepContext& step, Connection& connection,
                                  const event::Replied& replied);

// Records an answer that no stage waits for any more. The answer is not used, but it still shows
// how fast the client is.
void RecordLateAnswer(StepContext& step, const std::string& name, ClientRecord& history,
                      const OpenTask& task, const Answer& answer);

void WarnOfNonFiniteMetric(StepContext& step, uint64_t round, const std::string& name,
                           const ScalarMap& metrics);

// Call it when a client reports that it has no fit.
void MarkAsEvaluator(StepContext& step, ClientRegistry& clients, Quorum& quorum,
                     const std::string& name);

// The reason that is recorded for a task that is overdue.
std::string NoAnswerWithin(Duration timeout);

// Lists the names of the connections, for example "a, b, c, d, e and 2 more".
std::string ListNames(const std::set<ConnectionId>& ids, const ClientRegistry& clients);

// Returns a text such as "fit from a, b". There must be at least one id, and every connection must
// have an open task.
std::string ListOpenTasks(const std::set<ConnectionId>& ids, const ClientRegistry& clients);

}  // namespace fedagg
