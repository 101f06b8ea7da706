#include "server/transport/built_in.h"

namespace fedagg {

std::vector<TransportFactory> BuiltInTransports() {
#define FEDAGG_LIST(function) function,
  return {FEDAGG_TRANSPORTS(FEDAGG_LIST)};
#undef FEDAGG_LIST
}

}  // namespace fedagg
