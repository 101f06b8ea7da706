#include "cli/program.h"
#include "core/modules/modules.h"

int main(int argc, char** argv) {
  namespace cli = fedagg::cli;
  return cli::RunProgram(
      {"A federated-learning aggregation server.",
       "fedagg demo",
       fedagg::kBackendModuleFile,
       {cli::MakeServeCommand, cli::MakeClientCommand, cli::MakeDemoCommand, cli::MakeProbeCommand,
        cli::MakeAggregateCommand, cli::MakeBenchCommand, cli::MakeStatusCommand,
        cli::MakeCompareCommand, cli::MakeVerifyCommand, cli::MakePrivacyCommand,
        cli::MakeCtlCommand, cli::MakeCertsCommand, cli::MakeExperimentCommand}},
      argc, argv);
}
