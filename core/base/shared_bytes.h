#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/base/rope.h"

namespace fedagg {

// Bytes in several pieces, together with the object that keeps them alive. Copying it does not copy
// the bytes.
struct SharedBytes {
  static SharedBytes Of(std::string text) {
    auto owned = std::make_shared<const std::string>(std::move(text));
    return {{AsBytes(*owned)}, owned};
  }

  // The result must not outlive this object.
  Rope rope() const { return Rope(pieces); }
  size_t size() const { return rope().size(); }

  std::vector<Bytes> pieces;
  std::shared_ptr<const void> owner;
};

}  // namespace fedagg
