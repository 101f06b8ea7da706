#include "cuda/nccl_api.h"

#include "core/system/shared_library.h"

namespace fedagg::cuda {

Result<NcclApi> LoadNccl() {
  const auto library = FEDAGG_TRY(SharedLibrary::Load("libnccl.so.2"));
  const auto find = [&]<typename Signature>(const char* name, Signature*& function) -> Status {
    function = FEDAGG_TRY(library.Find<Signature>(name));
    return {};
  };
  NcclApi api{};
  FEDAGG_TRY(find("ncclGetUniqueId", api.get_unique_id));
  FEDAGG_TRY(find("ncclCommInitRankConfig", api.comm_init_rank_config));
  FEDAGG_TRY(find("ncclCommGetAsyncError", api.comm_get_async_error));
  FEDAGG_TRY(find("ncclCommFinalize", api.comm_finalize));
  FEDAGG_TRY(find("ncclCommDestroy", api.comm_destroy));
  FEDAGG_TRY(find("ncclCommAbort", api.comm_abort));
  FEDAGG_TRY(find("ncclGroupStart", api.group_start));
  FEDAGG_TRY(find("ncclGroupEnd", api.group_end));
  FEDAGG_TRY(find("ncclAllReduce", api.all_reduce));
  FEDAGG_TRY(find("ncclGetErrorString", api.get_error_string));
  return api;
}

}  // namespace fedagg::cuda
