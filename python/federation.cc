// The extension module behind start_client, serve and simulate. _federation.pyi declares its types.
//
// It is separate from _native, so that aggregating does not load gRPC. The client and the server
// share it, because Protobuf refuses to register the same messages twice in one process.

#include "python/session.h"

#if !FEDAGG_CLIENT_ONLY
#include "python/call_queue.h"
#include "python/hosted_server.h"
#include "python/log_queue.h"
#include "python/own_rule.h"
#include "python/server_settings.h"
#include "python/simulated_tasks.h"
#endif

NB_MODULE(_federation, module) {  // NOLINT: nanobind's own code.
  namespace python = fedagg::python;
  nanobind::set_leak_warnings(
      false);  // Objects that a daemon thread holds at exit are never freed.
  python::BindSession(module);
#if !FEDAGG_CLIENT_ONLY
  python::BindCall(module);
  python::BindRuleUpdates(module);
  python::BindTaskBatch(module);
  python::BindServerSettings(module);
  python::BindServer(module);
  python::BindLog(module);
#endif
}
