#include "core/system/shared_library.h"

#include <dlfcn.h>

namespace fedagg {

Result<SharedLibrary> SharedLibrary::Load(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return Error{dlerror()};
  return SharedLibrary(handle);
}

Result<void*> SharedLibrary::Address(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) return Fail("the library has no function {}", symbol);
  return address;
}

}  // namespace fedagg
