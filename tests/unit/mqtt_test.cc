#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <bit>
#include <fstream>
#include <numeric>

#include "client/sdk/mqtt_notices.h"
#include "client/sdk/mqtt_route.h"
#include "core/io/file.h"
#include "core/tensor/safetensors.h"
#include "proto/mqtt/envelope.h"
#include "proto/mqtt/object.h"
#include "proto/mqtt/parts.h"
#include "proto/mqtt/topics.h"
#include "server/transport/mqtt/duplicate_server_check.h"
#include "tests/support/matchers.h"

namespace fedagg::mqtt {
namespace {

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

TEST(StoreAccess, FollowsNoLinkWithoutTlsUnlessInsecure) {
  v1::Link link;
  link.set_url("http://a.invalid/b/key?c=d");
  EXPECT_THAT(sdk::StoreAccess().RequestFor("PUT", link, {}), FailsWith("without TLS"));
  EXPECT_THAT(sdk::StoreAccess{.insecure = true}.RequestFor("PUT", link, {}), IsOk());
}

v1::Up Text(size_t size) {
  v1::Up up;
  up.mutable_stored()->set_etag(std::string(size, 'x'));
  return up;
}

TEST(Parts, FitTheLimitAndMakeTheWholeAgain) {
  constexpr PayloadLimit kLimit{1000, true};
  StreamEncoder<v1::Up> encoder(std::numeric_limits<uint64_t>::max());
  StreamDecoder<v1::Up> decoder;
  for (size_t size = 900; size < 2100; ++size) {
    std::vector<std::string> payloads = *encoder.Numbered(Text(size), kLimit);
    std::ranges::reverse(payloads);
    for (const std::string& payload : payloads) {
      EXPECT_LE(payload.size(), kLimit.max_bytes);
      EXPECT_FALSE(decoder.Take()->has_value());
      v1::Up up;
      ASSERT_TRUE(FromJson(payload, up));
      decoder.Add(std::move(up));
    }
    ASSERT_EQ((*decoder.Take())->stored().etag().size(), size);
  }
}

TEST(Parts, AreNotSentPastALimitOrToAPeerThatTakesNone) {
  StreamEncoder<v1::Up> encoder(1);
  EXPECT_THAT(encoder.Numbered(Text(2000), {1000, false}), FailsWith("after 0.1.0"));
  EXPECT_THAT(encoder.Numbered(Text(1000 * kMaxParts), {1000, true}), FailsWith("even in 512"));
  EXPECT_THAT(encoder.Numbered(Text(0), {10, true}), FailsWith("does not fit"));
  EXPECT_THAT(encoder.Numbered(Text(0), {})->at(0), testing::HasSubstr(R"("sequence":"1")"));
}

TEST(Parts, ThatNeverEndAreRefused) {
  StreamDecoder<v1::Up> decoder;
  for (size_t number = 1; number <= kMaxParts + 1; ++number) {
    v1::Up up;
    up.set_sequence(number);
    up.mutable_part()->set_data("[");
    decoder.Add(std::move(up));
    ASSERT_EQ(decoder.Take().ok(), number <= kMaxParts);
  }
}

v1::Down NoticeOf(uint64_t started, bool has_model = false) {
  v1::Down down;
  down.set_started(started);
  down.mutable_notice()->mutable_task()->set_kind(v1::Task::FINISH);
  if (has_model) down.mutable_notice()->mutable_task()->mutable_model()->set_round(1);
  return down;
}

TEST(NoticeTracker, BelievesOnlyANoticeOfTheServerThatWasJoinedOrALaterOne) {
  const TimePoint start;
  const TimePoint later = start + sdk::NoticeTracker::kDelay;
  sdk::NoticeTracker notices;
  notices.OnCommonNotice(NoticeOf(1), start);
  EXPECT_FALSE(notices.Due(later));
  EXPECT_TRUE(notices.sees_earlier_run());

  notices.OnTicket(2);
  notices.OnWelcome();
  notices.OnCommonNotice(NoticeOf(1), start);
  notices.OnOwnNotice(NoticeOf(2, true));
  EXPECT_FALSE(notices.Due(later));

  notices.OnCommonNotice(NoticeOf(2), start);
  EXPECT_FALSE(notices.Due(start));
  EXPECT_TRUE(notices.Due(later)->task().has_model());
  notices.OnCommonNotice(NoticeOf(3), start);
  EXPECT_FALSE(notices.Due(later)->task().has_model());
  notices.OnCommonNotice({}, start);
  EXPECT_FALSE(notices.Due(later));
}

// The check of a server that started at time 1.
class DuplicateServer : public testing::Test {
 protected:
  static Message AnnouncementOf(uint64_t started) {
    v1::Down down;
    down.set_started(started);
    return {"", ToJson(down)};
  }

  std::vector<Message> published;
  DuplicateServerCheck check{*Topics::Of("run"), 1,
                             [this](Message message) { published.push_back(std::move(message)); }};
};

TEST_F(DuplicateServer, AServerStartsIfItHearsOnlyItself) {
  Message retained = AnnouncementOf(2);
  retained.retained = true;
  check.OnMessage(retained, /*is_serving=*/false);
  check.AnnounceServer();
  check.OnMessage(published.at(0), /*is_serving=*/false);
  EXPECT_THAT(check.Wait({}).value(), IsOk());
}

TEST_F(DuplicateServer, AServerDoesNotStartIfAnotherAnswers) {
  for (const uint64_t started : {1, 2}) check.OnMessage(AnnouncementOf(started), false);
  EXPECT_THAT(check.Wait({}).value(), FailsWith("another server has the --run-id 'run'"));
}

TEST_F(DuplicateServer, ARunningServerAnswersEachNewServerOnce) {
  for (const uint64_t started : {1, 2, 2, 1, 3}) check.OnMessage(AnnouncementOf(started), true);
  EXPECT_EQ(published.size(), 2U);
}

TEST_F(DuplicateServer, TheWaitEndsWithTheBrokersErrorOrAStop) {
  check.Abort(Fail("refused"));
  EXPECT_THAT(check.Wait({}).value(), FailsWith("refused"));
  std::stop_source stop;
  stop.request_stop();
  EXPECT_FALSE(check.Wait(stop.get_token()).has_value());
}

}  // namespace
}  // namespace fedagg::mqtt
