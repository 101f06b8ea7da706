#include <future>

#include "core/crypto/hash.h"
#include "core/net/tls/issue.h"
#include "server/auth/authenticator.h"
#include "tests/support/matchers.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;

const std::string kHash = crypto::Sha256("secret");

TEST(Roster, FormatVersionOneIsReadAndWritten) {
  const std::string text = Contents(FIXTURES "/roster-v1");
  const Roster roster = ParseRoster(text).roster;
  EXPECT_EQ(roster.at({Fingerprint::Kind::kToken, kHash}), "site a");
  EXPECT_EQ(ToText(roster), text);
}

TEST(Roster, AChangeKeepsTheCommentsAndTheBadLines) {
  const std::string other = crypto::Sha256("other");
  const std::string before = "# ours\r\nversion 1\r\n# lent\r\noops\r\ntoken " + kHash + " a\r\n";
  EXPECT_EQ(ToText({{{Fingerprint::Kind::kToken, other}, "b"}}, *WithoutClient(before, "a")),
            "# ours\nversion 1\n# lent\noops\ntoken " + other + " b\n");
  EXPECT_EQ(WithoutClient(before, "lent"), std::nullopt);
}

TEST(Roster, ACommentMayFollowAName) {
  const std::pair<const char*, const char*> cases[] = {
      {"a  # Berlin", "a"}, {"a\t#K\xF6ln", "a"},   {"site a #", "site a"},
      {"c#", "c#"},         {"site #2", "site #2"}, {"site #2 # lent", "site #2"}};
  for (const auto& [written, name] : cases) {
    const ParsedRoster parsed = ParseRoster("version 1 # ours\ntoken " + kHash + " " + written);
    EXPECT_EQ(parsed.roster, Roster({{{Fingerprint::Kind::kToken, kHash}, name}}));
    EXPECT_THAT(parsed.warnings, testing::IsEmpty());
  }
}

TEST(Roster, ReadsAlikeHoweverItWasSaved) {
  std::string upper_case;
  for (const char digit : kHash) upper_case += {static_cast<char>(std::toupper(digit)), ':'};
  const Roster expected = {{{Fingerprint::Kind::kToken, kHash}, "a"}};
  for (const std::string& text : {"version 1\n# ours\rtoken " + kHash + " a\u00A0\n",
                                  "\xEF\xBB\xBFversion 1\r\ntoken " + kHash + " a\r\n",
                                  "# ours\r\rversion 1\r  token\t " + upper_case + "\ta "}) {
    EXPECT_EQ(ParseRoster(text).roster, expected);
  }
}

TEST(Roster, ABadLineIsSkippedAndTheWarningDoesNotQuoteIt) {
  const std::pair<std::string, const char*> cases[] = {
      {"version 2", "line 1 is skipped: this fedagg knows only 'version 1'"},
      {"version 1\r\n\r\na secret", "line 3 is skipped: expected 'token', 'certificate' or 'key'"},
      {"version 1\ntoken secret a", "64 hexadecimal digits"},
      {"version 1\ntoken " + kHash, "its name is empty"},
      {"version 1\ntoken " + kHash + " K\xF6ln", "not UTF-8"},
      {"version 1\ntoken " + kHash + " a\ntoken " + kHash + " b", "another name"},
      {"", "starts with the line 'version 1'"}};
  const Roster rest = {{{Fingerprint::Kind::kToken, crypto::Sha256("other")}, "c"}};
  for (const auto& [text, cause] : cases) {
    const ParsedRoster parsed = ParseRoster(text + "\ntoken " + crypto::Sha256("other") + " c");
    EXPECT_EQ(parsed.roster, rest);
    EXPECT_THAT(parsed.warnings.at(0), testing::AllOf(testing::HasSubstr(cause),
                                                      testing::Not(testing::HasSubstr("secret"))));
  }
}

TEST(Roster, AnotherKindOfFileIsNotRecognised) {
  for (const std::string& text :
       {std::string(), std::string("oops"), "version 2\ntoken " + kHash + " a"}) {
    EXPECT_THAT(ParseRoster(text).recognised, FailsWith("starts with the line 'version 1'"));
  }
  EXPECT_THAT(ParseRoster("token " + kHash + " a").recognised, IsOk());
}

struct FakeChannel final : ClientChannel {
  void SendTask(Task) override {}
  void SendRunEnd(Result<GlobalModel>) override {}
  void Close(const std::string& reason) override { closed.set_value(reason); }

  std::promise<std::string> closed;
};

TEST(Authenticator, BindsTheNameAndDisconnectsRevokedClients) {
  const TemporaryFolder folder;
  const auto authenticator =
      *Authenticator::Make({.roster = folder.Write("roster", "version 1\ntoken " + kHash + " a")});
  EXPECT_THAT(authenticator->Authenticate({}, "a"), FailsWith("needs a token"));
  EXPECT_THAT(authenticator->Authenticate({kHash}, "a"), FailsWith("unknown"));
  EXPECT_THAT(authenticator->Authenticate({"secret"}, "b"), FailsWith("that of 'a', not of 'b'"));
  const Identity identity = *authenticator->Authenticate({"secret"}, "");

  const auto channel = std::make_shared<FakeChannel>();
  EXPECT_EQ(authenticator->Watch(identity, channel), "a");
  folder.Write("roster", "version 1\n");
  EXPECT_EQ(channel->closed.get_future().get(), "its credential has been revoked");
  EXPECT_THAT(authenticator->Authenticate({"secret"}, ""), FailsWith("revoked"));
}

TEST(Authenticator, WatchesTheChannelThatItOpens) {
  const TemporaryFolder folder;
  const auto authenticator =
      *Authenticator::Make({.roster = folder.Write("roster", "version 1\ntoken " + kHash + " a")});
  const Identity identity = *authenticator->Authenticate({"secret"}, "");
  using Opened = Result<std::shared_ptr<FakeChannel>>;
  EXPECT_THAT(authenticator->OpenAndWatch(identity,
                                          [](const std::string&) -> Opened { return Fail("no"); }),
              FailsWith("no"));

  const auto channel =
      *authenticator->OpenAndWatch(identity, [](const std::string& name) -> Opened {
        EXPECT_EQ(name, "a");
        return std::make_shared<FakeChannel>();
      });
  folder.Write("roster", "version 1\n");
  EXPECT_EQ(channel->closed.get_future().get(), "its credential has been revoked");
}

TEST(Certificates, FaultsAreNamed) {
  const TemporaryFolder folder;
  const tls::KeyPair authority = *tls::MakeAuthority(1h);
  const auto read = [&](const std::string& certificate, const std::string& key) {
    return tls::ReadKeyPair(folder.Write("pem", certificate), folder.Write("key", key));
  };
  const tls::KeyPair good = *tls::IssueToClient(authority, "a", 1h);
  const tls::KeyPair old = *tls::IssueToClient(authority, "a", -1min);
  EXPECT_THAT(read(good.certificate, good.key), IsOk());
  EXPECT_THAT(read(old.certificate, old.key), FailsWith("the certificate expired on"));
  EXPECT_THAT(read(good.certificate, old.key), FailsWith("does not match the certificate"));
  EXPECT_THAT(read(good.key, good.key), FailsWith("holds no certificate"));
  EXPECT_THAT(tls::IssueToServer(authority, {"a,DNS:b"}, 1h), FailsWith("is not a host name"));
}

}  // namespace
}  // namespace fedagg
