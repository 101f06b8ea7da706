// The program of a client-only build.

#include "cli/program.h"
#include "core/modules/modules.h"

int main(int argc, char** argv) {
  namespace cli = fedagg::cli;
  return cli::RunProgram({"A federated-learning client. This build has no server.",
                          "fedagg client --server 192.0.2.1:8080 --name site-a",
                          fedagg::kLearnerModuleFile,
                          {cli::MakeClientCommand, cli::MakeProbeCommand}},
                         argc, argv);
}
