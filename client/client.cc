#include "client/client.h"

#include "client/sdk/grpc_stream.h"
#include "client/sdk/mqtt_stream.h"
#include "client/sdk/serve.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

Result<sdk::Dialer> Prepare(const ClientOptions& options) {
  if (!IsUtf8(options.name)) return Fail("the name is not UTF-8");
  if (!IsVisibleAscii(Trim(options.token))) {
    return Fail("a token is one word of printable ASCII: of a line from fedagg certs, the second");
  }
  if (options.server.find("://") != std::string::npos) return sdk::MakeMqttDialer(options);
  if (!options.run_id.empty() || !options.s3.empty() || !options.s3_ca.empty()) {
    return Fail("a run id and a store go only with a server that starts mqtt:// or mqtts://");
  }
  return sdk::MakeGrpcDialer(options);
}

}  // namespace

Status CheckOptions(const ClientOptions& options) {
  FEDAGG_TRY(Prepare(options));
  return {};
}

Status RunClient(const ClientOptions& options, Client& client) {
  return sdk::Serve(options, FEDAGG_TRY(Prepare(options)), client);
}

}  // namespace fedagg
