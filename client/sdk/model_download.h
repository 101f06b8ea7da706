#pragma once

#include <memory>
#include <optional>

#include "core/compress/patch.h"
#include "core/tensor/digest.h"
#include "proto/native/transfer.h"

namespace fedagg::sdk {

// Gets the global models of a client's tasks. If the server offers patches that apply to the model
// that the client already has, it fetches those. Otherwise it fetches the whole model. It is not
// thread-safe.
class ModelDownload {
 public:
  // Starts to get this model. If it is the one that was wanted before, its download continues.
  Status Want(const v1::GlobalModel& model, std::shared_ptr<const Schema> schema);

  bool is_for(const ModelVersion& version) const { return wanted_ && wanted_->version == version; }
  bool done() const { return wanted_ && !part_; }

  // Says which bytes are needed next. When the download is done, its offset is the model's end.
  v1::Fetch NextFetch() const;
  uint64_t received() const { return part_ ? part_->receiver.received() : NextFetch().offset(); }

  // Returns true if the chunk ends the model or a patch. The server must then be sent NextFetch.
  Result<bool> Take(const v1::Chunk& chunk, Rope data);

  // Call the next three methods only when the download is done.

  const std::shared_ptr<Model>& model() const { return model_; }

  // Set if the next model may come as a patch. This model is its base, so it must not be changed.
  const std::optional<PatchFormat>& format() const { return wanted_->format; }

  // Forgets the model, so that the caller may change it.
  void Release() { *this = {}; }

 private:
  struct Wanted {
    ModelVersion version;
    std::shared_ptr<const Schema> schema;
    std::optional<PatchFormat> format;
    v1::Compression compression;
  };

  // The model or the patch that is arriving.
  struct Part {
    uint32_t patch;  // As in Fetch.
    std::shared_ptr<Model> result;
    native::Receiver receiver;
  };

  uint32_t FindFirstPatch() const;
  Status BeginWholeModel();
  Status BeginPatch(uint32_t patch);
  Status EndPart();

  std::optional<Wanted> wanted_;
  std::optional<Part> part_;
  std::shared_ptr<Model> model_;             // The last complete model. It may be null.
  std::optional<ModelChecksums> checksums_;  // Of `model_`, if it came with a format.
};

}  // namespace fedagg::sdk
