// The server as a library, with the transports of `fedagg serve`.

#include "server/server.h"

#include <sys/resource.h>

#include <csignal>
#include <future>

#include "server/transport/built_in.h"
#include "tests/support/matchers.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

class ServerLibrary : public testing::Test {
 protected:
  ServerConfig Config(const std::string& name) const {
    return {.backend = {BackendChoice::kCpu},
            .out = folder_.path() / name,
            .listen = {.address = {"127.0.0.1", 0}}};
  }

  static Result<std::unique_ptr<Server>> Create(ServerConfig config) {
    return Server::Create(std::move(config), {}, BuiltInTransports());
  }

 private:
  TemporaryFolder folder_;
};

std::vector<sighandler_t> SignalHandlers() {
  std::vector<sighandler_t> handlers;
  for (int signal = 1; signal <= SIGSYS; ++signal) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

rlimit OpenFiles() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return files;
}

TEST_F(ServerLibrary, LeavesSignalsLimitsAndStandardOutputAlone) {
  const rlimit original = OpenFiles();
  const rlimit lowered{original.rlim_max - 1, original.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &lowered), 0);
  const std::vector<sighandler_t> handlers = SignalHandlers();
  testing::internal::CaptureStdout();

  const auto server = *Create(Config("run"));
  EXPECT_THAT(server->Start(), IsOk());
  EXPECT_EQ(SignalHandlers(), handlers);
  EXPECT_TRUE(server->Interrupt("enough", RunState::kStopped));
  EXPECT_THAT(server->Run(), FailsWith("enough"));

  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  EXPECT_EQ(SignalHandlers(), handlers);
  EXPECT_EQ(OpenFiles().rlim_cur, lowered.rlim_cur);
  setrlimit(RLIMIT_NOFILE, &original);
}

TEST_F(ServerLibrary, TwoServersInOneProcessAreIndependent) {
  const auto first = *Create(Config("first"));
  const auto second = *Create(Config("second"));
  ASSERT_THAT(first->Start(), IsOk());
  ASSERT_THAT(second->Start(), IsOk());
  EXPECT_NE(first->address()->port, second->address()->port);
  auto running = std::async(std::launch::async, [&] { return second->Run(); });

  first->Interrupt("the first failed", RunState::kFailed);
  EXPECT_THAT(first->Run(), FailsWith("the first failed"));
  EXPECT_EQ(second->GetStatus().snapshot.state, RunState::kRunning);
  second->Interrupt("the second stopped", RunState::kStopped);
  EXPECT_THAT(running.get(), FailsWith("the second stopped"));
}

TEST_F(ServerLibrary, RefusesAnOpenPortWithoutTlsBeforeItMakesTheFolder) {
  ServerConfig config = Config("run");
  config.listen.address.host = "0.0.0.0";
  EXPECT_THAT(Create(config), FailsWith("there is no TLS or authentication"));
  EXPECT_FALSE(std::filesystem::exists(*config.out));
}

TEST_F(ServerLibrary, AServerThatNeverStartsIgnoresAnInterruptAndFreesItsFolder) {
  auto server = *Create(Config("run"));
  EXPECT_FALSE(server->Interrupt("too early", RunState::kStopped));
  EXPECT_FALSE(Create(Config("run")).ok());
  server.reset();
  EXPECT_THAT(Create(Config("run")), IsOk());
}

}  // namespace
}  // namespace fedagg
