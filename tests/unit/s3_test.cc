#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/net/s3/providers.h"
#include "core/net/s3/upload.h"
#include "core/tensor/schema.h"
#include "tests/support/matchers.h"

namespace fedagg::s3 {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::Pair;

Bucket BucketAt(std::string_view location, Access access = {}, Keys keys = {"a", "b"}) {
  access.credentials = std::make_shared<Credentials>(FixedKeys("a test", std::move(keys)));
  Bucket bucket = *Bucket::FromUrl(location, std::move(access));
  EXPECT_THAT(bucket.RefreshKeys({}), IsOk());
  return bucket;
}

// The values are from the example in Amazon's "Authenticating Requests: Using Query Parameters".
TEST(Bucket, SignsAsAmazonDoes) {
  const Keys keys{"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
  const Bucket bucket = BucketAt("https://examplebucket.s3.amazonaws.com", {}, keys);
  const std::chrono::sys_days day = std::chrono::May / 24 / 2013;
  EXPECT_THAT(
      bucket.Sign({"GET", "test.txt"}, 24h, day),
      testing::EndsWith("=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404"));
}

TEST(Bucket, TakesEachFormOfAddress) {
  const auto root = [](std::string_view location, const std::string& region = "eu-west-1") {
    const Bucket bucket = BucketAt(location, {.region = region});
    const std::string url = bucket.Sign({"GET", bucket.prefix()});
    EXPECT_TRUE(bucket.ContainsUrl(url));
    return url.substr(0, url.find('?'));
  };
  EXPECT_EQ(root("s3://b/p/q/"), "https://b.s3.eu-west-1.amazonaws.com/p/q/");
  EXPECT_EQ(root("s3://b.c"), "https://s3.eu-west-1.amazonaws.com/b.c/");
  EXPECT_EQ(root("s3://b", "cn-north-1"), "https://b.s3.cn-north-1.amazonaws.com.cn/");
  EXPECT_EQ(root("s3://b.c", "cn-north-1"), "https://s3.cn-north-1.amazonaws.com.cn/b.c/");
  EXPECT_EQ(root("https://a.invalid:443/b/p"), "https://a.invalid/b/p/");
  EXPECT_EQ(root("http://[::1]:9000/b/"), "http://[::1]:9000/b/");
}

TEST(Bucket, IsInThePathOfAHostThatOnlyLooksLikeABucket) {
  EXPECT_EQ(BucketAt("http://minio.s3.svc:9000/models/p").prefix(), "p/");
  EXPECT_EQ(BucketAt("http://minio.s3.svc.cluster.local/models").prefix(), "");
  EXPECT_EQ(BucketAt("https://bucket.vpce-1.s3.eu-west-1.vpce.amazonaws.com/models/p").prefix(),
            "p/");
  EXPECT_EQ(BucketAt("https://models.s3.a.invalid/p").prefix(), "p/");
  EXPECT_EQ(BucketAt("s3://store/p", {.endpoint = "https://store.s3.a.invalid"}).prefix(), "p/");
}

// This test only signs URLs, and sends no request.
TEST(Bucket, MovesToAmazonsHostOfTheRegionThatARefusalNames) {
  const Bucket bucket = BucketAt("s3://b/p");
  const Request request = bucket.RequestFor({"GET", "p/k"});
  const ErrorReply moved{.code = "PermanentRedirect", .region = "eu-west-1"};
  EXPECT_THAT(**request.sign_again(moved, {}),
              testing::AllOf(testing::StartsWith("https://b.s3.eu-west-1.amazonaws.com/p/k?"),
                             testing::HasSubstr("%2Feu-west-1%2F")));
  EXPECT_EQ(*request.sign_again(moved, {}), std::nullopt);
  EXPECT_EQ(bucket.url(), "https://b.s3.eu-west-1.amazonaws.com/p/");
}

TEST(Upload, KeepsToTenThousandPartsAndTakesNoMarkup) {
  const Bucket bucket = BucketAt("https://a.invalid/b");
  Upload upload(bucket, "key", kMaxModelBytes);
  EXPECT_THAT(upload.Add("</ETag>"), FailsWith("no valid ETag"));
  int parts = 0;
  for (; !upload.has_all_parts(); ++parts) ASSERT_THAT(upload.Add("\"0f\""), IsOk());
  EXPECT_EQ(parts, 10'000);
}

TEST(Replies, GiveNoRegionThatCouldChangeAHost) {
  EXPECT_EQ(ParseErrorReply("<Error><Region>eu-west-1</Region></Error>")->region, "eu-west-1");
  EXPECT_EQ(ParseErrorReply("<Error><Region>a.invalid/</Region></Error>")->region, "");
  EXPECT_FALSE(ParseErrorReply("<ListBucketResult><Code>a</Code></ListBucketResult>"));
}

TEST(Replies, ListVersionsAndMarkersAndSayWhereToGoOn) {
  const auto page = ParseListPage(
      "<ListVersionsResult><IsTruncated>true</IsTruncated><NextKeyMarker>b</NextKeyMarker>"
      "<Version><Key>a&amp;</Key><VersionId>1</VersionId></Version>"
      "<DeleteMarker><Key>b</Key><VersionId>2</VersionId></DeleteMarker></ListVersionsResult>",
      ListKind::kVersions);
  ASSERT_EQ(page->entries.size(), 2U);
  EXPECT_EQ(page->entries[0].key, "a&");
  EXPECT_THAT(page->entries[1].query, ElementsAre(Pair("versionId", "2")));
  EXPECT_THAT(*page->next, ElementsAre(Pair("key-marker", "b")));
  EXPECT_THAT(ParseListPage("<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
                            ListKind::kObjects),
              FailsWith("where its list goes on"));
  EXPECT_THAT(ParseListPage("<ListBucketResult><Contents>", ListKind::kObjects),
              FailsWith("no list"));
}

TEST(Keys, ExpireAtATimeInAnyZone) {
  const WallClock::time_point noon = std::chrono::sys_days(std::chrono::May / 24 / 2030) + 12h;
  for (const char* text :
       {"2030-05-24T12:00:00Z", "2030-05-24T12:00:00.123Z", "2030-05-24T13:30:00+01:30"}) {
    EXPECT_EQ(*ParseExpiry(text), noon) << text;
  }
  EXPECT_GT(*ParseExpiry("9999-01-01T00:00:00Z"), noon);
  EXPECT_THAT(ParseExpiry("tomorrow"), FailsWith("is not a time"));
}

TEST(Profile, IsOneSectionWithoutWhatIsNested) {
  const char* const text =
      "[profile a]\nregion = 1\n[profile  \"b c\"] # note\r\n  ; note\r\n  Region=2\r\n  s3 =\r\n"
      "    region = 3\r\n  token = x=y:z\r\n[d]\nsecret\n";
  EXPECT_THAT(*Profile::ParseSection(text, "profile b c"),
              ElementsAre(Pair("region", "2"), Pair("s3", ""), Pair("token", "x=y:z")));
  EXPECT_EQ(Profile::ParseSection(text, "d").error().message, "line 10 is not NAME = VALUE");
}

class CredentialsTest : public testing::Test {
 protected:
  struct Provider final : KeyProvider {
    explicit Provider(const Result<Keys>& source) : next(source) {}
    std::string name() const override { return "the test"; }
    Result<Keys> Fetch(const std::stop_token&) override { return next; }

    const Result<Keys>& next;
  };

  const WallClock::time_point start = WallClock::now();
  Result<Keys> next = Keys{"first", "s", "", start + 60min};
  Credentials credentials{std::make_unique<Provider>(next)};
};

TEST_F(CredentialsTest, AreRefreshedHalfwayToTheirExpiry) {
  ASSERT_THAT(credentials.Refresh({}, start), IsOk());
  next = Keys{"second", "s"};
  ASSERT_THAT(credentials.Refresh({}, start + 29min), IsOk());
  EXPECT_EQ(credentials.current().id, "first");
  ASSERT_THAT(credentials.Refresh({}, start + 31min), IsOk());
  EXPECT_EQ(credentials.current().id, "second");
}

TEST_F(CredentialsTest, OutlastAProviderThatFailsUntilTheyExpire) {
  ASSERT_THAT(credentials.Refresh({}, start), IsOk());
  next = Fail("it is away");
  EXPECT_THAT(credentials.Refresh({}, start + 59min), IsOk());
  EXPECT_THAT(credentials.Refresh({}, start + 60min), FailsWith("expired: the test: it is away"));
}

TEST_F(CredentialsTest, ThatAreUnknownHaveHalfAMinuteInEachSeriesOfRefusals) {
  const auto now = WallClock::now();
  EXPECT_TRUE(credentials.ShouldRetryUnknownKeys(now));
  EXPECT_TRUE(credentials.ShouldRetryUnknownKeys(now + std::chrono::seconds(29)));
  EXPECT_FALSE(credentials.ShouldRetryUnknownKeys(now + std::chrono::seconds(31)));
  EXPECT_TRUE(credentials.ShouldRetryUnknownKeys(now + std::chrono::hours(1)));
}

TEST_F(CredentialsTest, ThatWereRefusedAreReplacedOnlyByOthers) {
  ASSERT_THAT(credentials.Refresh({}, start), IsOk());
  const Keys first = credentials.current();
  credentials.Reject(first, "ExpiredToken");
  EXPECT_THAT(credentials.Refresh({}, start), FailsWith("(ExpiredToken): the test has no others"));
  next = Keys{"second", "s"};
  ASSERT_THAT(credentials.Refresh({}, start), IsOk());
  credentials.Reject(first, "a late answer");
  EXPECT_THAT(credentials.Refresh({}, start), IsOk());
}

}  // namespace
}  // namespace fedagg::s3
