#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>

#include "core/io/spill_file.h"
#include "proto/fleet/incoming.h"

// Where the objects of the nodes' replies wait until a reply is complete.
namespace fedagg::supernode {

// What all uploads share. It must outlive them.
struct SharedSpace {
  size_t max_memory;  // Objects beyond this many bytes go to files.
  std::filesystem::path folder;
  std::function<void(const Error&)> on_out_of_space;  // No node is at fault in that case.
  std::atomic<size_t> memory_in_use = 0;
};

// The body of one request.
class StoredBody : public fleet::StoredBytes {
 public:
  virtual Status Write(size_t offset, Bytes bytes) = 0;
};

// The space of one reply. It is thread-safe.
class UploadSpace {
 public:
  UploadSpace(SharedSpace& shared, uint64_t max_bytes) : shared_(shared), max_bytes_(max_bytes) {}

  // Never waits. The space is free again when the result and this object have been destroyed.
  Result<std::shared_ptr<StoredBody>> Reserve(size_t size);

 private:
  SharedSpace& shared_;
  const uint64_t max_bytes_;

  std::mutex mutex_;  // Guards the members below.
  uint64_t reserved_bytes_ = 0;
  uint64_t file_bytes_ = 0;
  std::shared_ptr<const SpillFile> file_;
};

}  // namespace fedagg::supernode
