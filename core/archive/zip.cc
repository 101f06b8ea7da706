#include "core/archive/zip.h"

#include <zip.h>
#include <zlib.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "core/base/releaser.h"
#include "core/io/file.h"

namespace fedagg {
namespace {

using OpenMember = std::unique_ptr<zip_file_t, Releaser<zip_fclose>>;

// Each member's entry in the archive's directory starts with these bytes.
constexpr std::string_view kEntrySignature = "PK\1\2";

Error Damaged() {
  return Fail("its bytes do not match its size and checksum: the file is damaged");
}

class ZipError {
 public:
  explicit ZipError(int code = ZIP_ER_OK) { zip_error_init_with_code(&error_, code); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(&error_); }

  zip_error_t* get() { return &error_; }
  const char* text() { return zip_error_strerror(&error_); }

 private:
  zip_error_t error_{};
};

// Returns an upper bound on the bytes that one compressed byte can expand to. A run of zeros
// reaches about 1,032 with deflate, and 46 million with bzip2. No other method compresses more.
uint64_t MaxCompressionRatio(zip_uint16_t method) {
  return method == ZIP_CM_STORE || method == ZIP_CM_DEFLATE ? 1032 : 46'000'000;
}

bool AddMember(zip_t* archive, const ZipMember& member, bool compress) {
  constexpr time_t kFixedTime = 315'619'200;  // Early in 1980, the first year that zip can store.
  std::vector<zip_buffer_fragment_t> fragments;
  for (const Bytes piece : member.pieces) {
    auto* const data = reinterpret_cast<zip_uint8_t*>(const_cast<std::byte*>(piece.data()));
    if (!piece.empty()) fragments.push_back({data, piece.size()});
  }
  zip_source_t* source = zip_source_buffer_fragment(archive, fragments.data(), fragments.size(), 0);
  const zip_int64_t index = zip_file_add(archive, member.name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_file_set_mtime(archive, index, kFixedTime, 0) == 0 &&
         zip_set_file_compression(archive, index, compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 6) == 0;
}

}  // namespace

void DiscardZip::operator()(zip* archive) const { zip_discard(archive); }

// The source through which libzip reads the archive. libzip does not report a member's position,
// and does not limit the number of directory entries that it loads. Serving its reads here reveals
// the position, and allows the entries to be counted.
struct ZipReader::Cursor {
  static zip_int64_t OnCommand(void* self, void* data, zip_uint64_t size,
                               zip_source_cmd_t command) {
    auto& [file, position, error, entries_left] = *static_cast<Cursor*>(self);
    switch (command) {
      case ZIP_SOURCE_READ:
        if (entries_left && AsText(file).substr(position).starts_with(kEntrySignature) &&
            --*entries_left < 0) {
          zip_error_set(error.get(), ZIP_ER_READ, 0);
          return -1;
        }
        size = std::min(size, file.size() - position);
        std::ranges::copy(file.subspan(position, size), static_cast<std::byte*>(data));
        position += size;
        return static_cast<zip_int64_t>(size);
      case ZIP_SOURCE_SEEK: {
        const auto to =
            zip_source_seek_compute_offset(position, file.size(), data, size, error.get());
        if (to >= 0) position = to;
        return std::min<zip_int64_t>(to, 0);
      }
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(position);
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = file.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(error.get(), data, size);
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      default:
        return 0;
    }
  }

  Bytes file;
  size_t position = 0;
  ZipError error;
  std::optional<int64_t> entries_left;  // Set only while the archive is being opened.
};

Result<ZipReader> ZipReader::Open(Bytes file, size_t max_members) {
  ZipReader reader;
  reader.cursor_ = std::make_shared<Cursor>();
  reader.cursor_->file = file;
  // Allow one extra entry, because libzip's search for the end of the directory may happen to start
  // at a signature.
  reader.cursor_->entries_left = static_cast<int64_t>(max_members) + 1;
  ZipError error;
  zip_source_t* source =
      zip_source_function_create(Cursor::OnCommand, reader.cursor_.get(), error.get());
  reader.archive_.reset(zip_open_from_source(source, ZIP_RDONLY, error.get()));
  if (reader.archive_ == nullptr) zip_source_free(source);
  if (std::exchange(reader.cursor_->entries_left, std::nullopt) < 0) {
    return Fail("the archive's members are over the limit of {}", max_members);
  }
  if (reader.archive_ != nullptr) return reader;
  return Fail("the archive is damaged or cut short: {}", error.text());
}

std::vector<std::string> ZipReader::Names() const {
  std::vector<std::string> names(zip_get_num_entries(archive_.get(), 0));
  for (size_t i = 0; i < names.size(); ++i) {
    if (const char* name = zip_get_name(archive_.get(), i, 0)) names[i] = name;
  }
  return names;
}

Result<ZipReader::Start> ZipReader::ReadStart(size_t index, size_t count) const {
  zip_stat_t info;
  const OpenMember member(zip_fopen_index(archive_.get(), index, 0));
  if (member == nullptr || zip_stat_index(archive_.get(), index, 0, &info) != 0) {
    return Fail("{}", zip_strerror(archive_.get()));
  }
  std::string bytes(std::min<uint64_t>(count, info.size), 0);
  if (zip_fread(member.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) return Damaged();
  return Start{std::move(bytes), info.size};
}

Result<Bytes> ZipReader::Read(size_t index, std::vector<Buffer>& storage) const {
  zip_stat_t info;
  const OpenMember member(zip_fopen_index(archive_.get(), index, 0));
  if (member == nullptr || zip_stat_index(archive_.get(), index, 0, &info) != 0) {
    return Fail("{}", zip_strerror(archive_.get()));
  }
  const Bytes file = cursor_->file;
  if (info.size / MaxCompressionRatio(info.comp_method) > file.size()) return Damaged();

  Bytes contents;
  if (info.comp_method != ZIP_CM_STORE) {
    const auto inflated = storage.emplace_back(FEDAGG_TRY(Buffer::Allocate(info.size))).bytes();
    if (zip_fread(member.get(), inflated.data(), inflated.size()) != std::ssize(inflated))
      return Damaged();
    contents = inflated;
  } else if (std::byte first{}; zip_fread(member.get(), &first, 1) == 1) {
    contents = file.subspan(cursor_->position - 1);
    contents = contents.first(std::min(contents.size(), info.size));
  }
  const auto* const data = reinterpret_cast<const Bytef*>(contents.data());
  if (contents.size() != info.size || crc32_z(0, data, contents.size()) != info.crc) {
    return Damaged();
  }
  return contents;
}

Result<std::string> ZipInMemory(std::span<const ZipMember> members) {
  const Error failure = Fail("cannot make a zip archive in memory");
  const std::unique_ptr<zip_source_t, Releaser<zip_source_free>> source(
      zip_source_buffer_create(nullptr, 0, 0, nullptr));
  std::unique_ptr<zip, DiscardZip> archive(
      zip_open_from_source(source.get(), ZIP_TRUNCATE, nullptr));
  if (archive == nullptr) return failure;
  zip_source_keep(source.get());  // The archive now owns one reference.
  const auto add = [&](const ZipMember& member) { return AddMember(archive.get(), member, true); };
  if (!std::ranges::all_of(members, add) || zip_close(archive.get()) != 0) return failure;
  [[maybe_unused]] const zip* freed_by_closing = archive.release();

  zip_stat_t info;
  if (zip_source_stat(source.get(), &info) != 0 || zip_source_open(source.get()) != 0) {
    return failure;
  }
  std::string bytes(info.size, 0);
  if (zip_source_read(source.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
    return failure;
  return bytes;
}

Status WriteZip(const std::filesystem::path& path, std::span<const ZipMember> members,
                bool compress) {
  return File::Replace(path, [&](const std::filesystem::path& partial) -> Status {
    int code = ZIP_ER_OK;
    std::unique_ptr<zip, DiscardZip> archive(
        zip_open(partial.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code));
    if (archive == nullptr) {
      return Fail("cannot write {}: {}", path.string(), ZipError(code).text());
    }
    const auto add = [&](const ZipMember& member) {
      return AddMember(archive.get(), member, compress);
    };
    if (!std::ranges::all_of(members, add) || zip_close(archive.get()) != 0) {
      return Fail("cannot write {}: {}", path.string(), zip_strerror(archive.get()));
    }
    [[maybe_unused]] const zip* freed_by_closing = archive.release();
    return {};
  });
}

}  // namespace fedagg
