#include "client/trainer/dataset.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

#include "core/io/file.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

class IdxFile {
 public:
  static Result<IdxFile> Open(const std::filesystem::path& plain) {
    std::error_code ignored;
    const std::string path =
        plain.string() + (std::filesystem::exists(plain, ignored) ? "" : ".gz");
    gzFile file = gzopen(path.c_str(), "rbe");  // gzopen also reads uncompressed files.
    if (file == nullptr) {
      return Fail("cannot open {}: {}. Debian's dataset-fashion-mnist package has the data", path,
                  ErrnoText());
    }
    gzbuffer(file, 1 << 18);
    return IdxFile(path, file);
  }

  // Reads the shard's items. Fails unless each item is an array of unsigned bytes with this shape.
  Result<std::vector<uint8_t>> ReadShard(std::initializer_list<size_t> shape, Shard shard) {
    constexpr size_t kUnsignedBytes = 0x0800;
    bool matches = FEDAGG_TRY(ReadNumber()) == kUnsignedBytes + 1 + shape.size();
    count_ = FEDAGG_TRY(ReadNumber());
    size_t item_size = 1;
    for (const size_t length : shape) {
      matches = matches && FEDAGG_TRY(ReadNumber()) == length;
      item_size *= length;
    }
    if (!matches) return Fail("{} is not the IDX file of Fashion-MNIST that its name says", path_);

    std::vector<uint8_t> kept;
    std::vector<uint8_t> item(item_size);
    for (size_t i = 0; i < count_; ++i) {
      FEDAGG_TRY(Read(item));
      if (i % shard.count == shard.index) kept.insert(kept.end(), item.begin(), item.end());
    }
    // zlib verifies the checksum only when it reaches the end of the file.
    if (gzgetc(file_.get()) != -1) return Fail("{} is longer than its header says", path_);
    int error = Z_OK;
    gzerror(file_.get(), &error);
    if (error != Z_OK) return Damaged();
    return kept;
  }

  size_t count() const { return count_; }

 private:
  IdxFile(std::string path, gzFile file) : path_(std::move(path)), file_(file, gzclose) {}

  Status Read(std::span<uint8_t> out) {
    if (gzfread(out.data(), 1, out.size(), file_.get()) == out.size()) return {};
    return Damaged();
  }

  Result<size_t> ReadNumber() {
    std::array<uint8_t, 4> big_endian{};
    FEDAGG_TRY(Read(big_endian));
    size_t number = 0;
    for (const uint8_t byte : big_endian) number = number << 8 | byte;
    return number;
  }

  Error Damaged() const { return Fail("{} is cut short or damaged", path_); }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  size_t count_ = 0;
};

}  // namespace

Result<Shard> Shard::Parse(std::string_view text) {
  const size_t slash = text.find('/');
  const auto index = ParseNumber<size_t>(text.substr(0, slash));
  const auto count = ParseNumber<size_t>(slash == std::string::npos ? "" : text.substr(slash + 1));
  if (!index || !count || *count == 0 || *index > *count) {
    return Fail("'{}' is not a shard such as 3/10", text);
  }
  return Shard{*index % *count, *count};
}

Result<Dataset> Dataset::Load(const std::filesystem::path& folder, std::string_view split,
                              Shard shard) {
  IdxFile images = FEDAGG_TRY(IdxFile::Open(folder / fmt::format("{}-images-idx3-ubyte", split)));
  IdxFile labels = FEDAGG_TRY(IdxFile::Open(folder / fmt::format("{}-labels-idx1-ubyte", split)));
  Dataset data;
  data.pixels = FEDAGG_TRY(images.ReadShard({kImageSide, kImageSide}, shard));
  data.labels = FEDAGG_TRY(labels.ReadShard({}, shard));

  const std::string where = fmt::format("the {} split in {}", split, folder.string());
  if (images.count() != labels.count()) {
    return Fail("{} has {} images but {} labels", where, images.count(), labels.count());
  }
  if (data.labels.empty()) return Fail("{} is too small for {} shards", where, shard.count);
  if (const uint8_t label = std::ranges::max(data.labels); label >= kClasses) {
    return Fail("{} has the label {}, but there are {} classes", where, label, kClasses);
  }
  return data;
}

}  // namespace fedagg
