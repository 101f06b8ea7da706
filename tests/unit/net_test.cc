#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "core/concurrency/blocking_queue.h"
#include "core/net/listening_sockets.h"
#include "core/net/mqtt/connection.h"
#include "core/net/s3/bucket.h"
#include "core/net/url.h"
#include "server/control/control_client.h"
#include "tests/support/matchers.h"

namespace fedagg {
namespace {

TEST(Url, KeepsEachPartAsItWasWritten) {
  const Url url = *Url::Parse("MQTT://a%40b@Host:1883//x/../y z//");
  EXPECT_EQ(url.scheme, "MQTT");
  EXPECT_EQ(url.user, "a%40b");
  EXPECT_EQ(url.address.ToString(), "Host:1883");
  EXPECT_EQ(url.path, "x/../y z");
  EXPECT_EQ(Url::Parse("s3://b")->address.ToString(), "b:0");
  EXPECT_EQ(Url::Parse("mqtt://[fe80::1%eth0]:1")->address.host, "fe80::1%eth0");
}

TEST(Url, RefusesWithTheCauseAndQuotesNothing) {
  const std::pair<const char*, const char*> cases[] = {
      {"secret:1883", "does not start with a scheme"},
      {"https://h/b?secret", "no ? or #"},
      {"https://h/b#secret", "no ? or #"},
      {"mqtt://me:secret@h", "no password"},
      {"mqtt://me@site:secret@h:99999", "no password"},
      {"mqtt://me:secret/more@h", "host or port"},
      {"mqtt://", "host or port"},
      {"mqtt:///h", "host or port"},
      {"mqtt://h:", "host or port"},
      {"mqtt://h:65536", "host or port"},
      {"mqtt://a b", "host or port"},
      {"mqtt://::1", "host or port"},
  };
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(Url::Parse(text), FailsWith(cause)) << text;
    EXPECT_THAT(Url::Parse(text), testing::Not(FailsWith("secret"))) << text;
  }
}

TEST(Url, ABucketsNameIsNotAnIpAddress) {
  EXPECT_EQ(s3::Bucket::FromUrl("s3://12345/p", {})->url(),
            "https://12345.s3.us-east-1.amazonaws.com/p/");
}

TEST(Url, DecodesOnlyWholeEscapes) {
  EXPECT_EQ(PercentDecoded("a%40%2fb+%zz%4"), "a@/b+%zz%4");
  EXPECT_EQ(PercentDecoded(std::string_view("%41", 2)), "%4");
  EXPECT_EQ(PercentDecoded("%00"), std::string(1, '\0'));
  EXPECT_EQ(PercentDecoded({}), "");
}

TEST(Loopback, IsLocalhostOrALoopbackAddress) {
  for (const char* host : {"localhost", "127.0.0.1", "127.9.8.7", "::1"}) {
    EXPECT_TRUE(Address{host}.IsThisMachine()) << host;
    EXPECT_FALSE(ReachesNetwork({host})) << host;
  }
  for (const char* host : {"0.0.0.0", "::", "128.0.0.1"})
    EXPECT_TRUE(ReachesNetwork({host})) << host;
  for (const char* host : {"0.0.0.0", "::", "128.0.0.1", "127.0.0.1.5", "127.0.0.256", "127.",
                           "127.0.0.1.invalid", "localhost.invalid"}) {
    EXPECT_FALSE(Address{host}.IsThisMachine()) << host;
  }
}

TEST(Loopback, OfAUrlIsOfTheHostThatLibcurlConnectsTo) {
  EXPECT_TRUE(IsUrlOfThisMachine("http://127.0.0.1:1/b/k?a=b@a.invalid"));
  EXPECT_TRUE(IsUrlOfThisMachine("http://[::1]"));
  for (const char* url : {"http://127.0.0.1@a.invalid/", "http://a.invalid#@127.0.0.1",
                          "http://a.invalid?@localhost", "127.0.0.1"}) {
    EXPECT_FALSE(IsUrlOfThisMachine(url)) << url;
  }
}

// This test only checks addresses, and sends no request.
TEST(RunLocation, NoErrorQuotesAPassword) {
  for (const char* word :
       {"http://me:secret@a.invalid", "http://me:secret@h:99999", "ftp://me:secret@h"}) {
    EXPECT_THAT(RunLocation{.token = "a token"}.Resolve(word),
                testing::AllOf(FailsWith("//me:***@"), testing::Not(FailsWith("secret"))));
  }
}

// Accepts one connection, and returns it once its first bytes have come or it has been closed.
Descriptor AcceptOne(const ListeningSockets& listener) {
  pollfd waiting{listener.sockets.front().number(), POLLIN};
  poll(&waiting, 1, 10'000);
  Descriptor socket(accept(waiting.fd, nullptr, nullptr));
  std::array<char, 4096> request{};
  recv(socket.number(), request.data(), request.size(), 0);
  return socket;
}

// Plays a host program that has left SIGPIPE at its default, which is to kill the process.
class HostProcessTest : public testing::Test {
 protected:
  void TearDown() override { std::signal(SIGPIPE, before); }

  static bool HasDefaultSigpipe() {
    struct sigaction action{};
    sigaction(SIGPIPE, nullptr, &action);
    return action.sa_handler == SIG_DFL;
  }

  const sighandler_t before = std::signal(SIGPIPE, SIG_DFL);
  const ListeningSockets listener = *ListeningSockets::Bind({"127.0.0.1", 0});
  const Address address{"127.0.0.1", listener.port};
};

TEST_F(HostProcessTest, AnHttpRequestLeavesSigpipeAlone) {
  const std::jthread server([&] {
    const Descriptor socket = AcceptOne(listener);
    EXPECT_TRUE(HasDefaultSigpipe());
    constexpr std::string_view kReply = "HTTP/1.1 503 Busy\r\nContent-Length: 4\r\n\r\nbusy";
    send(socket.number(), kReply.data(), kReply.size(), MSG_NOSIGNAL);
  });
  EXPECT_THAT(ControlClient::Create({.url = "http://" + address.ToString()})->CheckHealth(),
              FailsWith("answers 503: busy"));
}

TEST_F(HostProcessTest, AnMqttConnectionLeavesSigpipeAndTheRandomSeedAlone) {
  srandom(7);
  const long expected = random();
  srandom(7);
  BlockingQueue<bool> blocks_sigpipe;
  const auto on_lost = [&](const Error&) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    blocks_sigpipe.Post(sigismember(&blocked, SIGPIPE) == 1);
  };
  const auto connection =
      mqtt::Connection::Open({.address = address, .user = "me"}, {.on_lost = on_lost});
  // These connections are the check that the port answers, libmosquitto's, and the diagnosis.
  for (int count = 0; count < 3; ++count) AcceptOne(listener);
  EXPECT_EQ(blocks_sigpipe.Take(), true);
  EXPECT_TRUE(HasDefaultSigpipe());
  EXPECT_EQ(random(), expected);
}

}  // namespace
}  // namespace fedagg
