// Makes each system call with which a run changes the disk fail, one call per run. The linker
// redirects those calls to the wrappers in this file.

#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>
#include <regex>
#include <set>

#include "server/store/disclosure_files.h"
#include "server/store/verify.h"
#include "tests/cluster/cluster.h"
#include "tests/support/matchers.h"

namespace {

// Fails the call that comes after `calls_left` calls, and tracks what a power cut would lose.
struct Disk {
  bool Fails(const char* call) {
    if (!calls_left) return false;
    if (*calls_left > 0) return --*calls_left, false;
    if (failed_call.empty()) failed_call = call;
    if (!stays_broken) calls_left.reset();
    errno = ENOSPC;
    return true;
  }

  std::mutex mutex;
  std::optional<size_t> calls_left;
  bool stays_broken = false;
  std::string failed_call;
  std::set<ino_t> unsynced;  // Files and folders that have changed since their last fsync.
} disk;

ino_t InodeOf(int descriptor) {
  struct stat status{};
  fstat(descriptor, &status);
  return status.st_ino;
}

ino_t InodeOf(const std::filesystem::path& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return status.st_ino;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, misc-use-internal-linkage): the linker's names.
extern "C" {
decltype(write) __real_write;
decltype(rename) __real_rename;
decltype(sendfile) __real_sendfile;

ssize_t __wrap_write(int descriptor, const void* bytes, size_t size) {
  if (descriptor <= STDERR_FILENO) return __real_write(descriptor, bytes, size);
  const std::lock_guard lock(disk.mutex);
  disk.unsynced.insert(InodeOf(descriptor));
  if (!disk.Fails("write")) return __real_write(descriptor, bytes, size);
  const bool torn = __real_write(descriptor, bytes, size / 2) >= 0;
  errno = torn ? ENOSPC : errno;
  return -1;
}

int __wrap_fsync(int descriptor) {
  const std::lock_guard lock(disk.mutex);
  if (disk.Fails("fsync")) return -1;
  disk.unsynced.erase(InodeOf(descriptor));
  return 0;
}

int __wrap_rename(const char* from, const char* to) {
  const std::lock_guard lock(disk.mutex);
  if (disk.Fails("rename")) return -1;
  EXPECT_FALSE(disk.unsynced.contains(InodeOf(from))) << to << " would be torn by a power cut";
  disk.unsynced.insert(InodeOf(std::filesystem::path(to).parent_path()));
  return __real_rename(from, to);
}

ssize_t __wrap_sendfile(int to, int from, off_t* offset, size_t size) {
  const std::lock_guard lock(disk.mutex);
  disk.unsynced.insert(InodeOf(to));
  return disk.Fails("sendfile") ? -1 : __real_sendfile(to, from, offset, size);
}

// Acts like a file system that cannot share blocks between files, so that every copy is written.
int __wrap_ioctl(int /*descriptor*/, uint64_t /*request*/, ...) {
  errno = EOPNOTSUPP;
  return -1;
}
}
// NOLINTEND(bugprone-reserved-identifier, misc-use-internal-linkage)

namespace fedagg {
namespace {

constexpr uint64_t kRounds = 3;

class Faults : public testing::TestWithParam<bool> {
 protected:
  // The rule and the optimiser both keep state from round to round.
  void Prepare(Cluster& cluster) {
    announced = 0;
    cluster.plan = {.rounds = kRounds,
                    .deterministic = true,
                    .shutdown_timeout = std::chrono::milliseconds(200)};
    cluster.pipeline = {
        .rule = "centered-clipping", .options = {{"tau", 2.0}}, .optimizer = "fedadam"};
    cluster.Add(1);
    cluster.Add(3);
    cluster.print = [this](std::string_view line) {
      if (line.find("updates") == std::string_view::npos) return;
      EXPECT_THAT(line, testing::StartsWith(fmt::format("round {}/", ++announced)));
      const std::lock_guard lock(disk.mutex);
      if (!disk.failed_call.empty()) return;  // The file of a failed write need not be synced.
      EXPECT_THAT(disk.unsynced, testing::IsEmpty()) << "a power cut would lose " << line;
    };
  }

  uint64_t announced = 0;
};

INSTANTIATE_TEST_SUITE_P(OnceOrPermanently, Faults, testing::Bool());

TEST_P(Faults, LoseNoAnnouncedRoundAndLeadToTheSameBytes) {
  Cluster without_faults;
  Prepare(without_faults);
  ASSERT_THAT(without_faults.Serve(), IsOk());
  std::map<std::string, int> failed_calls;
  for (size_t calls = 0; !HasFailure(); ++calls) {
    Cluster cluster;
    Prepare(cluster);
    disk.calls_left = calls;
    disk.stays_broken = GetParam();
    disk.failed_call.clear();
    disk.unsynced.clear();
    const Status first = cluster.Serve();
    disk.calls_left.reset();
    if (disk.failed_call.empty()) break;
    ++failed_calls[disk.failed_call];
    SCOPED_TRACE(fmt::format("call {}, {}", calls, disk.failed_call));

    ASSERT_THAT(first, FailsWith("No space left on device"));
    const uint64_t last_announced = announced;
    cluster.print = [](std::string_view) {};
    ASSERT_THAT(cluster.Serve(), IsOk());
    EXPECT_GE(cluster.resumed_after.value_or(0), last_announced);
    for (const char* name : {"model.safetensors", "best.safetensors"}) {
      EXPECT_EQ(Contents(cluster.path() / name), Contents(without_faults.path() / name)) << name;
    }
    EXPECT_THAT(VerifyRunFolder(cluster.path()), IsOk());
    const std::string records = cluster.Records();
    for (uint64_t round = 1; round <= kRounds; ++round) {
      const std::regex good(fmt::format(R"("round":{},"attempt":\d,"status":"ok")", round));
      EXPECT_EQ(std::distance(std::sregex_iterator(records.begin(), records.end(), good), {}), 1)
          << records;
    }
  }
  using testing::Gt;
  using testing::Pair;
  EXPECT_THAT(failed_calls, testing::ElementsAre(Pair("fsync", Gt(40)), Pair("rename", Gt(20)),
                                                 Pair("sendfile", Gt(5)), Pair("write", Gt(20))));
}

// A model counts as released once a client has it, or once it is in any file.
TEST_P(Faults, ReleaseNoModelBeforeTheLedgerHasIt) {
  size_t calls = 0;
  for (; !HasFailure(); ++calls) {
    Cluster cluster;
    cluster.plan = {.rounds = 2, .shutdown_timeout = std::chrono::milliseconds(200)};
    Site& site = cluster.Add(1);
    const auto releases = [&] { return ReadDisclosures(cluster.path(), 0)->releases; };
    site.after_fit = [&](int64_t round, Model&) {
      const std::lock_guard lock(disk.mutex);
      EXPECT_GE(releases(), round - 1);
      if (!disk.failed_call.empty()) return;
      EXPECT_FALSE(disk.unsynced.contains(InodeOf(cluster.path() / kLedgerFile)));
    };
    disk.calls_left = calls;
    disk.stays_broken = GetParam();
    disk.failed_call.clear();
    disk.unsynced.clear();
    cluster.configure = [&](ServerConfig& config) {
      config.privacy = {.clip = 1, .noise_multiplier = 1};
      config.initial_parameters = *Seal(*site.Parameters());
    };
    const Status first = cluster.Serve();
    disk.calls_left.reset();
    if (disk.failed_call.empty()) break;
    SCOPED_TRACE(fmt::format("call {}, {}", calls, disk.failed_call));
    ASSERT_THAT(first, FailsWith("No space left on device"));
    for (uint64_t round = 1; round <= 2; ++round) {
      EXPECT_TRUE(releases() >= round || !Exists(CheckpointModelPath(cluster.path(), round)));
    }
    ASSERT_THAT(cluster.Serve(), IsOk());
    EXPECT_GE(releases(), 2);
    EXPECT_THAT(VerifyRunFolder(cluster.path()), IsOk());
  }
  EXPECT_GT(calls, 50);
}

}  // namespace
}  // namespace fedagg
