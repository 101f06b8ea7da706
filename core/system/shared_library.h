#pragma once

#include <string>

#include "core/base/result.h"

namespace fedagg {

// A library that is loaded at run time. It is never unloaded, because GPU libraries leave threads
// and exit handlers behind. So its functions, and the objects that they create, stay valid until
// the process ends.
class SharedLibrary {
 public:
  // A name without a slash is looked up on the system's library path.
  static Result<SharedLibrary> Load(const std::string& name);

  template <typename Signature>
  Result<Signature*> Find(const char* symbol) const {
    return reinterpret_cast<Signature*>(FEDAGG_TRY(Address(symbol)));
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  Result<void*> Address(const char* symbol) const;

  void* handle_;
};

}  // namespace fedagg
