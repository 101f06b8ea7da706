#include "core/system/subprocess.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "core/io/sigpipe.h"
#include "core/log/background_writer.h"
#include "tests/support/matchers.h"

namespace fedagg {
namespace {

ChildProcess::Launch Shell(const std::string& script) { return {{"/bin/sh", "-c", script}}; }

TEST(Subprocess, CapturesBothStreamsBeyondWhatAPipeHolds) {
  std::string output;
  std::string errors;
  const Subprocess program{Shell("head -c 300000 /dev/zero >&2; seq 100000; exit 3"),
                           CaptureEnd(output, 100), CaptureAll(errors, 300'000)};
  const auto exits = RunSubprocesses({program}, {});
  ASSERT_THAT(exits, IsOk());
  EXPECT_THAT(exits->front().status, FailsWith("exited with status 3"));
  EXPECT_THAT(output, testing::EndsWith("\n99999\n100000\n"));
  EXPECT_LE(output.size(), 200);
  EXPECT_EQ(errors.size(), 300'000);
}

TEST(Subprocess, EndlessOutputEndsAtTheLimit) {
  std::string output;
  EXPECT_THAT(RunSubprocesses({{Shell("yes"), CaptureAll(output, 1024)}}, {}),
              FailsWith("over the limit of 1 KiB"));
}

TEST(Subprocess, DoesNotWaitForWhatTheProgramLeavesRunning) {
  std::string output;
  EXPECT_THAT(RunSubprocesses({{Shell("sleep 1000 & echo a"), CaptureAll(output, 9)}}, {}), IsOk());
  EXPECT_EQ(output, "a\n");
}

TEST(Subprocess, AStopKillsTheProgram) {
  std::stop_source source;
  const auto stop_at_first_output = [&](std::string_view) {
    source.request_stop();
    return Status();
  };
  EXPECT_THAT(
      RunSubprocesses({{Shell("echo; sleep 1000"), stop_at_first_output}}, source.get_token()),
      FailsWith("interrupted"));
}

TEST(Subprocess, AProgramThatCannotStartEndsTheChain) {
  EXPECT_THAT(RunSubprocesses({{Shell("sleep 1000")}, {{{"/absent"}}}}, {}),
              FailsWith("cannot start /absent"));
}

TEST(Subprocess, AWriterDiesWithItsReaderEvenIfTheCallerBlocksSigpipe) {
  const std::jthread caller([] {
    BlockSigpipeOnThisThread();
    const auto exits = RunSubprocesses({{{{"yes"}}}, {{{"true"}}}}, {});
    ASSERT_THAT(exits, IsOk());
    ASSERT_EQ(exits->size(), 2);
    for (const auto& [index, status] : *exits) {
      EXPECT_EQ(status.ok() ? "" : status.error().message, index == 0 ? "died of signal 13" : "");
    }
  });
}

// A SIGPIPE would kill this test.
TEST(BackgroundWriter, AClosedPipeRaisesNoSignal) {
  const auto before = std::signal(SIGPIPE, SIG_DFL);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  close(ends[0]);
  BackgroundWriter(ends[1]).Write("lost\n");
  close(ends[1]);
  std::signal(SIGPIPE, before);
}

}  // namespace
}  // namespace fedagg
