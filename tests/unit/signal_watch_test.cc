#include "cli/signal_watch.h"

#include <unistd.h>

#include <csignal>

#include <gtest/gtest.h>

namespace fedagg::cli {
namespace {

// If `is_dropped`, the raised signal has no effect, as in process 1 of a container.
[[noreturn]] void DieOfSigterm(bool is_dropped) {
  const SignalWatch watch([is_dropped](std::string_view /*signal*/) {
    sigset_t all;
    sigfillset(&all);
    if (is_dropped) pthread_sigmask(SIG_BLOCK, &all, nullptr);
    SignalWatch::DieOfLastSignal();
  });
  std::raise(SIGTERM);
  sleep(30);
  _exit(0);
}

TEST(SignalWatchDeathTest, EndsTheProcessEvenIfTheKernelDropsTheSignal) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(DieOfSigterm(false), testing::KilledBySignal(SIGTERM), "");
  EXPECT_EXIT(DieOfSigterm(true), testing::ExitedWithCode(128 + SIGTERM), "");
}

}  // namespace
}  // namespace fedagg::cli
