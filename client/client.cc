#include "client/client.h"

#include "client/sdk/grpc_line.h"
#include "client/sdk/serve.h"
#include "core/base/text.h"

namespace fedagg {
namespace {

Result<sdk::Dialer> Prepare(const ClientOptions& options) {
  if (!IsUtf8(options.name)) return Fail("the name is not UTF-8");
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
