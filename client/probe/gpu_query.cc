#include "client/probe/gpu_query.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>
#include <thread>

#include "core/io/file.h"

// The child must run a new program. After a plain fork it could not use CUDA if the parent had
// started CUDA, and it could not take a lock that another thread held. The SDK is a library that
// comes with no program, so the query program's bytes are embedded here.
asm(".pushsection .rodata\n"
    ".globl kFedaggGpuQueryBegin, kFedaggGpuQueryEnd\n"
    ".hidden kFedaggGpuQueryBegin, kFedaggGpuQueryEnd\n"
    "kFedaggGpuQueryBegin:\n"
    ".incbin \"" GPU_QUERY_PROGRAM
    "\"\n"
    "kFedaggGpuQueryEnd:\n"
    ".popsection\n");
extern "C" [[gnu::visibility("hidden")]] const char kFedaggGpuQueryBegin[];
extern "C" [[gnu::visibility("hidden")]] const char kFedaggGpuQueryEnd[];

namespace fedagg::probe {
namespace {

constexpr const char* kProgramName = "fedagg-gpu-query";
constexpr unsigned kExecutable = 0x10;  // This is MFD_EXEC, which older headers lack.

// The new descriptor's number is higher than the numbers that are set up for the child. That holds
// even if the host program has closed its standard streams.
Result<Descriptor> NewMemoryFile(unsigned flags) {
  int number = memfd_create(kProgramName, MFD_CLOEXEC | flags);
  // Linux before 6.3 rejects MFD_EXEC. There, every memory file can be executed.
  if (number < 0 && errno == EINVAL) number = memfd_create(kProgramName, MFD_CLOEXEC);
  if (number < 0) return Fail("cannot make a file in memory: {}", ErrnoText());
  const Descriptor first(number);
  Descriptor raised(fcntl(number, F_DUPFD_CLOEXEC, kReportDescriptor + 1));
  if (raised.number() < 0) return Fail("cannot make a file in memory: {}", ErrnoText());
  return raised;
}

Result<Descriptor> NewProgramFile() {
  Descriptor file = FEDAGG_TRY(NewMemoryFile(kExecutable));
  for (std::string_view rest(kFedaggGpuQueryBegin, kFedaggGpuQueryEnd); !rest.empty();) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(file.number(), rest.data(), rest.size()));
    if (written < 0) return Fail("cannot write {}: {}", kProgramName, ErrnoText());
    rest.remove_prefix(written);
  }
  return file;
}

Result<pid_t> Start(std::string driver_path, const Descriptor& report) {
  const Descriptor program = FEDAGG_TRY(NewProgramFile());
  const std::filesystem::path path = program.PinnedPath();
  std::string name = kProgramName;
  const std::array<char*, 3> arguments = {name.data(), driver_path.data(), nullptr};
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, report.number(), kReportDescriptor);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = posix_spawn(&child, path.c_str(), &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return child;
  return Fail("cannot start {}: {}", kProgramName, std::generic_category().message(error));
}

// The host program may ignore SIGCHLD, or reap every child itself. Then waitpid fails once the
// child has ended. So a failure also counts as the end, and the exit status is not used.
bool EndsWithin(pid_t child, Duration timeout) {
  const TimePoint deadline = Clock::now() + timeout;
  while (waitpid(child, nullptr, WNOHANG) == 0) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

Result<std::vector<GpuRecord>> Parse(std::string_view report) {
  int count = -1;
  if (report.size() >= sizeof(count)) std::memcpy(&count, report.data(), sizeof(count));
  if (count < 0 || report.size() != sizeof(count) + count * sizeof(GpuRecord)) {
    return Fail("{} ended without an answer", kProgramName);
  }
  std::vector<GpuRecord> gpus(count);
  report.remove_prefix(sizeof(count));
  for (GpuRecord& gpu : gpus) {
    std::memcpy(&gpu, report.data(), sizeof(gpu));
    report.remove_prefix(sizeof(gpu));
  }
  return gpus;
}

}  // namespace

// This does not use ChildProcess, whose destructor waits without a time limit. A process that is
// stuck in the GPU's kernel driver may survive SIGKILL.
Result<std::vector<GpuRecord>> QueryGpus(const std::string& driver_path, Duration timeout) {
  const Descriptor report = FEDAGG_TRY(NewMemoryFile(0));
  const pid_t child = FEDAGG_TRY(Start(driver_path, report));
  if (!EndsWithin(child, timeout)) {
    kill(child, SIGKILL);
    EndsWithin(child, std::chrono::seconds(2));
    return Fail("the NVIDIA driver did not answer in {:g} s", Seconds(timeout));
  }
  return Parse(FEDAGG_TRY(File::ReadAll(report.PinnedPath(), size_t{1} << 20)));
}

}  // namespace fedagg::probe
