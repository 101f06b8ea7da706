#include "server/flower_app/app_files.h"

#include "core/archive/zip.h"
#include "core/crypto/hash.h"
#include "core/io/file.h"
#include "core/text/text.h"
#include "core/text/units.h"
#include "server/flower_app/path_patterns.h"
#include "server/flower_app/project.h"
#include "server/store/run_folder.h"

namespace fedagg {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxAppFiles = 10'000;
constexpr size_t kMaxUnpackedBytes = size_t{64} << 20;
constexpr const char* kContentsFile = ".info/CONTENT";

// Decides which files of an app's folder go to the sites.
class AppFilter {
 public:
  AppFilter(const FlowerProject& project, std::string_view gitignore)
      : has_include_(!project.include.empty()),
        include_(project.include),
        exclude_(project.exclude),
        ignored_(PathPatterns::FromText(gitignore)) {}

  bool Enters(const fs::path& folder, const std::string& name) const {
    return !never_.Matches(name, true) && !ignored_.Matches(name, true) &&
           !Exists(folder / "pyvenv.cfg") && !Exists(folder / kSummaryFile) &&
           !Exists(folder / kControlFile);
  }

  bool Takes(const std::string& name) const {
    const bool is_source = IsOneOf(fs::path(name).extension().string(),
                                   {".py", ".toml", ".md", ".yaml", ".yml", ".json", ".jsonl"}) ||
                           name == "LICENSE";
    return is_source && !never_.Matches(name) && !ignored_.Matches(name) &&
           !exclude_.Matches(name) && (!has_include_ || include_.Matches(name));
  }

 private:
  bool has_include_;
  PathPatterns include_;
  PathPatterns exclude_;
  PathPatterns ignored_;
  PathPatterns never_{{".*", "__pycache__/", "*_test.py", "test_*.py", "pyproject.toml", "/build/",
                       "/eggs/", "/lib/", "/lib64/", "/parts/", "/env/", "/venv/", "/ENV/",
                       "/env.bak/", "/venv.bak/"}};
};

Error TooLarge(std::string_view name) {
  return Fail(
      "with {}, its files are over the limit of {} or {} files: list what sites do not "
      "need in .gitignore",
      name, FormatSize(kMaxAppBytes), kMaxAppFiles);
}

Result<std::string> ReadGitignore(const fs::path& folder) {
  if (!Exists(folder / ".gitignore")) return std::string();
  std::string text = FEDAGG_TRY(File::ReadAll(folder / ".gitignore", kMaxAppBytes));
  if (text.find('\0') == std::string::npos) return text;
  return Fail(".gitignore is not saved as UTF-8, so it would keep no file from the sites");
}

}  // namespace

Result<AppFiles> ReadAppFolder(const fs::path& folder) {
  AppFiles files = {{kProjectFile, FEDAGG_TRY(File::ReadAll(folder / kProjectFile, kMaxAppBytes))}};
  const FlowerProject project =
      FEDAGG_TRY(FlowerProject::Parse(files[kProjectFile]).In(kProjectFile));
  const AppFilter filter(project, FEDAGG_TRY(ReadGitignore(folder)));
  size_t bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().lexically_relative(folder).generic_string();
    const fs::file_type type = entry->symlink_status(error).type();
    if (type == fs::file_type::directory && !filter.Enters(entry->path(), name)) {
      entry.disable_recursion_pending();
    }
    if (type != fs::file_type::regular || !filter.Takes(name)) continue;
    if (!IsUtf8(name) || name.find_first_of(",\n") != std::string::npos) {
      return Fail("Flower cannot bundle a file with the name '{}'", name);
    }
    bytes += entry->file_size(error);
    if (bytes > kMaxAppBytes || files.size() >= kMaxAppFiles) return TooLarge(name);
    files[name] = FEDAGG_TRY(File::ReadAll(entry->path(), kMaxAppBytes));
  }
  if (error) return Fail("cannot list its files: {}", error.message());
  return files;
}

Result<AppFiles> ReadFab(std::string_view fab) {
  const ZipReader archive = FEDAGG_TRY(ZipReader::Open(AsBytes(fab), kMaxAppFiles));
  const std::vector<std::string> names = archive.Names();
  AppFiles files;
  size_t bytes_left = kMaxUnpackedBytes;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].starts_with(".info/") || names[i].ends_with('/')) continue;
    const uint64_t size = FEDAGG_TRY(archive.ReadStart(i, 0)).member_size;
    if (size > bytes_left) {
      return Fail("its files are over the limit of {}", FormatSize(kMaxUnpackedBytes));
    }
    bytes_left -= size;
    std::vector<Buffer> storage;
    files[names[i]] = AsText(FEDAGG_TRY(archive.Read(i, storage).In(names[i])));
  }
  if (!files.contains(kProjectFile)) return Fail("it has no {}", kProjectFile);
  return files;
}

Result<std::string> MakeFab(const AppFiles& files) {
  std::string contents;
  std::vector<ZipMember> members;
  for (const auto& [name, bytes] : files) {
    contents += fmt::format("{},{},{}\n", name, crypto::Sha256(bytes), 8 * bytes.size());
    members.push_back({name, {AsBytes(bytes)}});
  }
  members.push_back({kContentsFile, {AsBytes(contents)}});
  return ZipInMemory(members);
}

}  // namespace fedagg
