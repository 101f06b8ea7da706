#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/compress/codec.h"

namespace fedagg {

// How models and updates are made smaller on their way. docs/compression.md describes each field
// under its flag.
struct CompressionPlan {
  Codec codec = Codec::kNone;
  std::map<std::string, Codec> by_class;
  std::vector<std::string> frozen;

  // `hardware_class` is empty for a client that is in no class.
  Codec CodecFor(const std::string& hardware_class) const {
    const auto own = by_class.find(hardware_class);
    return own != by_class.end() ? own->second : codec;
  }

  // The codecs that some client may get, without Codec::kNone.
  std::set<Codec> Codecs() const {
    std::set<Codec> codecs = {codec};
    for (const auto& [name, own] : by_class) codecs.insert(own);
    codecs.erase(Codec::kNone);
    return codecs;
  }
};

}  // namespace fedagg
