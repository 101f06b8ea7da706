#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/base/releaser.h"

// Adapters for OpenSSL's C interface. Only this folder's sources may include this header.
namespace fedagg::crypto {

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Releaser<kFree>>;

inline const unsigned char* In(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

inline unsigned char* Out(std::string& bytes) {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

inline int IntSize(std::string_view bytes) { return static_cast<int>(bytes.size()); }

}  // namespace fedagg::crypto
