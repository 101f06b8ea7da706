#pragma once

#include <string>

#include "core/base/result.h"

namespace fedagg {

// A library loaded at run time. It stays until the process ends, because GPU libraries leave
// threads and exit handlers behind; so its functions, and objects they make, never dangle.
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
