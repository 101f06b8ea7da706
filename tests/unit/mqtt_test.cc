#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <bit>
#include <fstream>
#include <numeric>

#include "client/sdk/mqtt_route.h"
#include "core/base/file.h"
#include "core/s3/upload.h"
#include "core/tensor/safetensors.h"
#include "proto/mqtt/envelope.h"
#include "proto/mqtt/object.h"
#include "proto/mqtt/topics.h"
#include "tests/support/matchers.h"

namespace fedagg::mqtt {
namespace {

using namespace std::chrono_literals;

std::string Joined(const std::vector<Bytes>& pieces) { return Rope(pieces).ToString(); }

TEST(Topics, EachNameHasItsOwnLevel) {
  const Topics topics = *Topics::Of("run");
  for (const char* name : {"a", "a/b", "+", "#", "%2F", "é", "a b", "$SYS"}) {
    EXPECT_EQ(LevelOf(name).find_first_of("/+#$ "), std::string::npos);
    EXPECT_EQ(topics.SenderOf(topics.From(name)), name);
  }
  for (const char* alias :
       {"run/up/%61", "run/up/%2f", "run/up/", "run/up/%FF", "run/down/a", "other/up/a"}) {
    EXPECT_EQ(topics.SenderOf(std::string("fedagg/v1/") + alias), std::nullopt) << alias;
  }
}

TEST(Envelope, KeepsEveryBitOfANumber) {
  const auto check = [](uint64_t bits, double number) {
    v1::Up sent;
    sent.set_stream(bits);
    auto& values = *sent.mutable_message()->mutable_answer()->mutable_values();
    values["i"].set_integer(static_cast<int64_t>(bits));
    values["x"].set_number(number);
    v1::Up got;
    if (!FromJson(ToJson(sent), got)) return false;
    const auto& taken = got.message().answer().values();
    const double back = taken.at("x").number();
    return got.stream() == bits && taken.at("i").integer() == values["i"].integer() &&
           (std::isnan(number) ? std::isnan(back)
                               : std::bit_cast<uint64_t>(back) == std::bit_cast<uint64_t>(number));
  };
  using Limits = std::numeric_limits<double>;
  for (const double number : {0.0, -0.0, 0x1p63, 0x1p53 + 2, 1e17 - 16, Limits::max(),
                              Limits::denorm_min(), -Limits::infinity(), Limits::quiet_NaN()}) {
    EXPECT_TRUE(check(~uint64_t{0}, number)) << number;
  }
  EXPECT_TRUE(rc::check([&](uint64_t bits) { return check(bits, std::bit_cast<double>(bits)); }));
}

TEST(Envelope, KeepsItsFormat) {
  std::ifstream file(FIXTURES "/mqtt-v1.jsonl");
  int count = 0;
  for (std::string line; std::getline(file, line); ++count) {
    v1::Up up;
    v1::Down down;
    auto& envelope = count < 4 ? static_cast<google::protobuf::Message&>(up) : down;
    ASSERT_TRUE(FromJson(line, envelope));
    EXPECT_EQ(ToJson(envelope), line);
  }
  EXPECT_EQ(count, 7);
}

TEST(Sequencer, GivesEachOnceAndInOrder) {
  Sequencer<v1::Up> sequencer;
  std::vector<uint64_t> taken;
  for (const uint64_t number : {0, 3, 1, 1, 3, 99, 2, 2, 5, 1}) {
    v1::Up up;
    up.set_sequence(number);
    sequencer.Add(std::move(up));
    while (const auto next = sequencer.Take()) taken.push_back(next->sequence());
  }
  EXPECT_THAT(taken, testing::ElementsAre(1, 2, 3));
}

TEST(Object, KeepsItsFormat) {
  const SealedModel model = *ReadSafetensors(FIXTURES "/object-v1.safetensors");
  const Object object = *Object::Of(model);
  EXPECT_EQ(Joined(object.Slice({0, object.size()})),
            *File::ReadAll(FIXTURES "/object-v1.safetensors", 4096));
}

TEST(Object, IsSafetensorsHoweverItIsSliced) {
  const auto schema = *Schema::Make(
      {{"b", {DType::kU8, {3}}}, {"a", {DType::kI32, {300'000}}}, {"c", {DType::kU8, {0}}}});
  Model model = *Model::Allocate(schema);
  std::ranges::fill(model.tensor(0), std::byte{7});
  std::iota(model.values<int32_t>(1).begin(), model.values<int32_t>(1).end(), 0);
  const SealedModel sealed = *Seal(std::move(model));
  const Object object = *Object::Of(sealed);
  const std::string whole = Joined(object.Slice({0, object.size()}));
  EXPECT_EQ(AsText(ParseSafetensors(AsBytes(whole))->values[1]), AsText(sealed->tensor(1)));
  EXPECT_EQ(*HeaderBytes(schema), object.header_bytes());
  for (const uint64_t cut :
       {uint64_t{5}, object.header_bytes(), object.header_bytes() + 2, object.size() - 1}) {
    EXPECT_EQ(Joined(object.Slice({0, cut})) + Joined(object.Slice({cut, object.size()})), whole);
  }

  const std::string header = whole.substr(0, object.header_bytes());
  EXPECT_EQ(ChecksumsIn(header, schema)->size(), 2U);
  EXPECT_THAT(ChecksumsIn(header, *Schema::Make({{"a", {DType::kF32, {300'000}}}})),
              FailsWith("does not hold the tensors"));
}

// The worked example of Amazon's "Authenticating Requests: Using Query Parameters".
TEST(Bucket, SignsAsAmazonDoes) {
  unsetenv("AWS_REGION");
  unsetenv("AWS_DEFAULT_REGION");
  const s3::Keys keys{"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
  const auto bucket = s3::Bucket::At("https://examplebucket.s3.amazonaws.com", keys, {});
  const std::chrono::sys_days day = std::chrono::May / 24 / 2013;
  EXPECT_THAT(
      bucket->Sign({"GET", "test.txt"}, 24h, day),
      testing::EndsWith("=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404"));
}

TEST(Bucket, TakesEachFormOfAddress) {
  for (const char* name : {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"}) unsetenv(name);
  setenv("AWS_REGION", "eu-west-1", 1);
  const auto root = [](std::string_view location) {
    const s3::Bucket bucket = *s3::Bucket::At(location, s3::Keys{"a", "b"}, {});
    const std::string url = bucket.Sign({"GET", bucket.prefix()});
    EXPECT_TRUE(bucket.Holds(url));
    return url.substr(0, url.find('?'));
  };
  EXPECT_EQ(root("s3://b/p/q/"), "https://b.s3.eu-west-1.amazonaws.com/p/q/");
  EXPECT_EQ(root("s3://b.c"), "https://s3.eu-west-1.amazonaws.com/b.c/");
  EXPECT_EQ(root("https://a.invalid:443/b/p"), "https://a.invalid/b/p/");
  EXPECT_EQ(root("http://[::1]:9000/b/"), "http://[::1]:9000/b/");
}

TEST(Bucket, IsInThePathOfAHostThatOnlyLooksLikeABucket) {
  const auto prefix = [](std::string_view location) {
    return s3::Bucket::At(location, std::nullopt, {})->prefix();
  };
  EXPECT_EQ(prefix("http://minio.s3.svc:9000/models/p"), "p/");
  EXPECT_EQ(prefix("http://minio.s3.svc.cluster.local/models"), "");
  EXPECT_EQ(prefix("https://bucket.vpce-1.s3.eu-west-1.vpce.amazonaws.com/models/p"), "p/");
  EXPECT_EQ(prefix("https://models.s3.a.invalid/p"), "p/");
  setenv("AWS_ENDPOINT_URL_S3", "https://store.s3.a.invalid", 1);
  EXPECT_EQ(prefix("s3://store/p"), "p/");
  unsetenv("AWS_ENDPOINT_URL_S3");
}

TEST(StoreAccess, FollowsNoLinkInTheClearUnlessTold) {
  v1::Link link;
  link.set_url("http://a.invalid/b/key?c=d");
  EXPECT_THAT(sdk::StoreAccess().RequestFor("PUT", link), FailsWith("without TLS"));
  EXPECT_THAT(sdk::StoreAccess{.insecure = true}.RequestFor("PUT", link), IsOk());
}

TEST(Upload, KeepsToTenThousandPartsAndTakesNoMarkup) {
  const s3::Bucket bucket = *s3::Bucket::At("https://a.invalid/b", std::nullopt, {});
  s3::Upload upload(bucket, "key", kMaxModelBytes);
  EXPECT_THAT(upload.Add("</ETag>"), FailsWith("no valid ETag"));
  int parts = 0;
  for (; !upload.has_all_parts(); ++parts) ASSERT_THAT(upload.Add("\"0f\""), IsOk());
  EXPECT_EQ(parts, 10'000);
}

}  // namespace
}  // namespace fedagg::mqtt
