#pragma once

#include <vector>

#include "python/call_queue.h"
#include "server/simulation/simulator.h"

namespace fedagg::python {

// Has Python run the simulated clients' tasks, and waits for the replies. The call's method is
// "run_tasks". `buffers` says for each tensor of the tasks' model whether it is a buffer.
Result<std::vector<Reply>> RunTasksInPython(CallQueue& queue, std::vector<ClientTask> tasks,
                                            std::vector<bool> buffers);

void BindTaskBatch(nb::module_& module);

}  // namespace fedagg::python
