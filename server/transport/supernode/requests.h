#pragma once

#include "proto/fleet/outgoing.h"
#include "server/flower_app/app.h"
#include "server/transport/channel.h"

// Turns tasks into Flower's messages. For the SDK, python/fedagg/flower/_records.py does the same.
namespace fedagg::supernode {

// The Encoder of all nodes. It leaves the slow part to HashModel, so that the event loop is free.
Encoding Encode(const GlobalModel& model);

// Call it before ToMessage. Only the first call for each model takes time.
void HashModel(const Task& task);

// A task that carries a model goes to the app's ClientApp, and any other task goes to the agent.
Result<fleet::OutgoingMessage> ToMessage(const Task& task, const FlowerApp& app, uint64_t node_id);

// Returns nothing unless `run_id` is that of the app or of the agent.
std::optional<fleet::Run> FindRun(const FlowerApp& app, uint64_t run_id);

// Returns a text from Task::app, or an empty string.
std::string AppSetting(const Task& task, const char* key);
bool IsForLegacyApp(const Task& task);

}  // namespace fedagg::supernode
