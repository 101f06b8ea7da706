#pragma once

namespace fedagg {

// A deleter for std::unique_ptr that calls a C library's function, and ignores its result.
template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

}  // namespace fedagg
