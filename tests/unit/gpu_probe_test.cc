// Tests the GPU probe with stand-ins for NVIDIA's driver and for NVML.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <thread>

#include "client/probe/probe.h"
#include "core/system/shared_library.h"
#include "tests/support/matchers.h"
#include "tests/support/stand_in_cards.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

using namespace std::string_literals;
using testing::ExitedWithCode;
using testing::IsEmpty;
using testing::IsSupersetOf;

constexpr int64_t kGiB = int64_t{1} << 30;
constexpr int kNotInitialized = 3;

ScalarMap OnlyCount(int64_t count) { return {{"gpu_count", count}}; }

ScalarMap Probe(const std::filesystem::path& root = "/") {
  return ProbeGpus(root, STAND_IN_DRIVER);
}

bool FindsBothCards() { return FindNumber(Probe(), "gpu_count") == 2; }

template <typename... Arguments>
int CallDriver(const char* name, Arguments... arguments) {
  return (*SharedLibrary::Load(STAND_IN_DRIVER)->Find<int(Arguments...)>(name))(arguments...);
}

// Starts CUDA in this process. Returns the number of visible GPUs, or 0 on failure.
int StartCuda() {
  int count = 0;
  return CallDriver("cuInit", 0U) == 0 && CallDriver("cuDeviceGetCount", &count) == 0 ? count : 0;
}

class GpuProbe : public testing::Test {
 protected:
  GpuProbe() {
    Set("CUDA_VISIBLE_DEVICES", "0,1");
    Set("LD_LIBRARY_PATH", std::filesystem::path(STAND_IN_DRIVER).parent_path());
  }

  void TearDown() override {
    for (const auto& [name, value] : originals_) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
  }

  // Sets an environment variable until the test ends.
  void Set(const char* name, const std::string& value) {
    const char* const original = std::getenv(name);
    originals_.try_emplace(
        name, original != nullptr ? std::optional<std::string>(original) : std::nullopt);
    setenv(name, value.c_str(), 1);
  }

 private:
  std::map<std::string, std::optional<std::string>> originals_;
};

TEST_F(GpuProbe, CountsNoGpuWithoutADriver) {
  EXPECT_EQ(ProbeGpus("/", "libno_such_driver.so"), OnlyCount(0));
  EXPECT_EQ(ProbeGpus("/", OUTDATED_MODULE), OnlyCount(0));
}

TEST_F(GpuProbe, ReportsTheGpuThatItIsAskedAbout) {
  EXPECT_THAT(ProbeGpus("/", STAND_IN_DRIVER, 0),
              IsSupersetOf(ScalarMap{{"gpu_index", int64_t{0}}, {"vram_free_bytes", 2 * kGiB}}));
  EXPECT_EQ(ProbeGpus("/", STAND_IN_DRIVER, 7), OnlyCount(2));
}

TEST_F(GpuProbe, ReportsTheGpuWithTheMostFreeMemory) {
  EXPECT_EQ(Probe(), (ScalarMap{{"gpu_count", int64_t{2}},
                                {"gpu_index", int64_t{1}},
                                {"gpu_name", "Small"s},
                                {"vram_total_bytes", 8 * kGiB},
                                {"vram_free_bytes", 7 * kGiB},
                                {"vram_shared", false}}));
}

TEST_F(GpuProbe, AsksForFreeMemoryInAContextWithoutNvml) {
  Set("STAND_IN_NO_NVML", "1");
  EXPECT_EQ(Probe().at("vram_free_bytes"), Scalar(7 * kGiB - int64_t{stand_in::kContextBytes}));
}

TEST_F(GpuProbe, SharedMemoryIsAsFreeAsTheHostSays) {
  Set("STAND_IN_INTEGRATED", "1");
  Set("STAND_IN_NO_NVML", "1");
  const TemporaryFolder root;
  root.Write("proc/meminfo", "MemFree: 1 kB\nMemAvailable: 5242880 kB\n");
  EXPECT_THAT(Probe(root.path()),
              IsSupersetOf(ScalarMap{{"vram_free_bytes", 5 * kGiB}, {"vram_shared", true}}));
  root.Write("sys/fs/cgroup/memory.max", "1073741824\n");
  EXPECT_EQ(Probe(root.path()).at("vram_free_bytes"), Scalar(kGiB));
}

TEST_F(GpuProbe, SeesOnlyTheVisibleGpusUnderTheirNewNumbers) {
  const auto seen = [](int64_t count, const char* name, int64_t free) {
    return IsSupersetOf(ScalarMap{{"gpu_count", count},
                                  {"gpu_index", int64_t{0}},
                                  {"gpu_name", std::string(name)},
                                  {"vram_free_bytes", free}});
  };
  Set("CUDA_VISIBLE_DEVICES", "0");
  EXPECT_THAT(Probe(), seen(1, "Big and busy", 2 * kGiB));
  Set("CUDA_VISIBLE_DEVICES", "1,0");
  EXPECT_THAT(Probe(), seen(2, "Small", 7 * kGiB));
  for (const char* none : {"", "-1"}) {
    Set("CUDA_VISIBLE_DEVICES", none);
    EXPECT_EQ(Probe(), OnlyCount(0));
  }
}

TEST_F(GpuProbe, NeverStartsCudaInThisProcess) {
  const auto state_after_a_probe = [] {
    EXPECT_TRUE(Probe().contains("gpu_name"));
    int count = 0;
    return CallDriver("cuDeviceGetCount", &count);
  };
  EXPECT_EQ(state_after_a_probe(), kNotInitialized);
  Set("STAND_IN_NO_NVML", "1");
  EXPECT_EQ(state_after_a_probe(), kNotInitialized);
  Set("STAND_IN_INTEGRATED", "1");
  EXPECT_EQ(state_after_a_probe(), kNotInitialized);
}

TEST_F(GpuProbe, AForkedChildCanStillChooseItsGpusAndStartCuda) {
  ASSERT_TRUE(FindsBothCards());
  Set("CUDA_VISIBLE_DEVICES", "1");
  EXPECT_EXIT(_exit(StartCuda()), ExitedWithCode(1), "");
}

// Each of the next three tests changes its process permanently, so it runs in a forked child.
TEST_F(GpuProbe, WorksInAProcessThatHasStartedCuda) {
  EXPECT_EXIT(_exit(StartCuda() == 2 && FindsBothCards()), ExitedWithCode(1), "");
}

TEST_F(GpuProbe, WorksInAProcessThatIgnoresSigchld) {
  EXPECT_EXIT((std::signal(SIGCHLD, SIG_IGN), _exit(FindsBothCards())), ExitedWithCode(1), "");
}

TEST_F(GpuProbe, WorksInAProcessThatHasClosedItsStandardStreams) {
  EXPECT_EXIT((close(0), close(1), close(2), _exit(FindsBothCards())), ExitedWithCode(1), "");
}

TEST_F(GpuProbe, WorksOnSeveralThreadsAtOnce) {
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      for (int i = 0; i < 5; ++i) EXPECT_TRUE(FindsBothCards());
    });
  }
}

TEST_F(GpuProbe, ReportsNothingIfTheDriverKillsItsCaller) {
  Set("STAND_IN_DIES", "1");
  EXPECT_THAT(Probe(), IsEmpty());
}

TEST_F(GpuProbe, GivesUpOnADriverThatHangsAndLeavesNoChildBehind) {
  Set("STAND_IN_HANGS", "1");
  EXPECT_THAT(ProbeGpus("/", STAND_IN_DRIVER, std::nullopt, std::chrono::milliseconds(100)),
              IsEmpty());
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

}  // namespace
}  // namespace fedagg
