#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "core/base/buffer.h"
#include "core/base/buffer_cache.h"
#include "core/base/checksum.h"
#include "core/base/large_copy.h"
#include "core/base/rope.h"
#include "core/concurrency/blocking_queue.h"
#include "core/io/file.h"
#include "core/math/random.h"
#include "core/net/address.h"
#include "core/text/text.h"
#include "core/text/units.h"
#include "tests/support/matchers.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

using namespace std::chrono_literals;

TEST(Text, EscapeControlKeepsTextAndEscapesTheRest) {
  EXPECT_EQ(EscapeControl("Zürich <b>\"病院\"</b> ../"), "Zürich <b>\"病院\"</b> ../");
  EXPECT_EQ(EscapeControl("a\nb\r\x1b[2J\xc2\x9b"), "a\\nb\\u000d\\u001b[2J\\u009b");
  // NOLINTNEXTLINE(misc-misleading-bidirectional)
  EXPECT_EQ(EscapeControl("\xe2\x80\xae"), "\\u202e");
  EXPECT_EQ(EscapeControl("\xff\xc0\xaf\xe2\x82"), "\\xff\\xc0\\xaf\\xe2\\x82");
}

TEST(Text, TruncateCutsBetweenCharacters) {
  EXPECT_EQ(Truncate("añb", 4), "añb");
  EXPECT_EQ(Truncate("añb", 2), "a...");
}

TEST(Text, SurrogatesAreNotUtf8) {
  EXPECT_TRUE(IsUtf8("\xf0\x9f\x8c\xb8"));
  EXPECT_FALSE(IsUtf8("\xed\xa0\x80"));
}

TEST(Units, ReadsTimes) {
  EXPECT_EQ(*ParseDuration("90s"), 90s);
  EXPECT_EQ(*ParseDuration("1.5m"), 90s);
  EXPECT_EQ(*ParseDuration("250 ms"), 250ms);
  EXPECT_EQ(*ParseDuration("30"), 30s);
  for (const char* text : {"", "s", "-1s", "1x", "1.2.3s", "nan", "1m30s"}) {
    EXPECT_THAT(ParseDuration(text), FailsWith("is not a time")) << text;
  }
  EXPECT_THAT(ParseDuration("366d"), FailsWith("limit of 365d"));
  EXPECT_EQ(FormatDuration(90s), "1.5m");
}

TEST(Units, ReadsSizes) {
  EXPECT_EQ(*ParseSize("4GiB"), uint64_t{4} << 30);
  EXPECT_EQ(*ParseSize("500mb"), 500'000'000);
  EXPECT_EQ(*ParseSize("12"), 12);
  EXPECT_THAT(ParseSize("4G"), FailsWith("is not a size"));
  EXPECT_THAT(ParseSize("99999999999TiB"), FailsWith("is not a size"));
  EXPECT_EQ(FormatSize(1536), "1.5 KiB");
}

TEST(Address, ReadsHostsAndPorts) {
  for (const char* text : {"127.0.0.1:8080", "[::1]:0", "localhost:65535"}) {
    EXPECT_EQ(Address::Parse(text)->ToString(), text);
  }
  for (const char* text : {"8080", ":8080", "host:", "host:65536", "::1:80", "http://host:80"}) {
    EXPECT_THAT(Address::Parse(text), FailsWith("is not an address")) << text;
  }
}

TEST(Random, IsSplitMix64) { EXPECT_EQ(Random(0).Next(), 0xE220A8397B1DCDAF); }

TEST(Rope, TakesAcrossPiecesAndEmptyOnes) {
  const std::vector<Bytes> pieces = {AsBytes(""), AsBytes("ab"), AsBytes(""), AsBytes("cde")};
  Rope rope(pieces);
  EXPECT_EQ(rope.TakeByte(), std::byte{'a'});
  EXPECT_EQ(rope.Take(0).ToString(), "");
  EXPECT_EQ(rope.Take(3).ToString(), "bcd");
  EXPECT_EQ(rope.ToString(), "e");
}

std::string RandomText(size_t size) {
  std::string text(size, '\0');
  for (Random random(size); char& letter : text) letter = static_cast<char>(random.Next());
  return text;
}

TEST(Checksum, IsXxh3) { EXPECT_EQ(Checksum(AsBytes("")), 0x2D06800538D394C2); }

TEST(Checksum, DoesNotDependOnWhereTheBytesAreCut) {
  for (size_t size = 0; size < 5000; size += 1 + size / 50) {
    const std::string text = RandomText(size);
    const Bytes bytes = AsBytes(text);
    const std::array pieces = {bytes.first(size / 7), Bytes(), bytes.subspan(size / 7)};
    for (const uint64_t seed : {0, 1 << 17}) {
      ASSERT_EQ(Checksum(Rope(pieces), seed), Checksum(bytes, seed)) << size;
    }
  }
}

TEST(CopyPart, CopiesExactlyItsBytesAtAnyAlignment) {
  const std::string text = RandomText(1000);
  const Bytes bytes = AsBytes(text);
  for (size_t skew = 0; skew < 70; ++skew) {
    const std::array pieces = {bytes.first(3 * skew), bytes.subspan(3 * skew)};
    std::string out(1100, '.');
    CopyPart(Rope(pieces), std::as_writable_bytes(std::span(out)).subspan(skew, 1000), 1 << 30);
    ASSERT_EQ(out, std::string(skew, '.') + text + std::string(100 - skew, '.'));
  }
}

TEST(BufferCache, ReusesMemoryForOneBufferAtATime) {
  constexpr size_t kSize = 3'000'001;
  const BufferCache cache;
  const std::byte* const freed = Buffer::Allocate(kSize)->bytes().data();
  Buffer first = *Buffer::Allocate(kSize);
  Buffer second = *Buffer::Allocate(kSize);
  // A new mapping would start at another offset in its page.
  EXPECT_EQ(first.bytes().data(), freed);
  std::ranges::fill(first.bytes(), std::byte{1});
  std::ranges::fill(second.bytes(), std::byte{2});
  EXPECT_EQ(std::ranges::count(first.bytes(), std::byte{1}), kSize);
}

TEST(Buffer, AnImpossibleSizeIsAnError) {
  EXPECT_THAT(Buffer::Allocate(size_t{1} << 60), FailsWith("out of memory"));
}

// While this object exists, a write fails as on a full disk if it would make a file longer than
// `bytes`.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

TEST(File, TwoWritersAtOnceDoNotMix) {
  const TemporaryFolder folder;
  const auto path = folder.path() / "shared";
  const auto write_then_be_overtaken = [&](const std::filesystem::path& partial) -> Status {
    FEDAGG_TRY(File::Append(partial, AsBytes("slow")));
    return File::Replace(path, std::array{AsBytes("fast")});
  };
  ASSERT_THAT(File::Replace(path, write_then_be_overtaken), IsOk());
  EXPECT_EQ(Contents(path), "slow");
}

TEST(File, ACopyHasEveryByte) {
  const TemporaryFolder folder;
  for (const size_t size : {0, 5, 4 << 20, (8 << 20) + 5}) {
    std::string bytes(size, 0);
    for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(i % 251);
    const auto copy = folder.path() / "copy";
    ASSERT_THAT(File::ReplaceWithCopy(copy, folder.Write("source", bytes)), IsOk());
    EXPECT_TRUE(*File::ReadAll(copy, size + 1) == bytes) << size;
  }
}

TEST(File, AFailedWriteChangesNothing) {
  const TemporaryFolder folder;
  const auto path = folder.Write("file", "old\n");
  const Bytes longer = AsBytes("something longer\n");
  const auto with_full_disk = [](auto write) {
    const FileSizeLimit limit(8);
    return write();
  };
  EXPECT_THAT(with_full_disk([&] { return File::Replace(path, {&longer, 1}); }),
              FailsWith("File too large"));
  EXPECT_THAT(with_full_disk([&] { return File::Append(path, longer); }),
              FailsWith("File too large"));
  EXPECT_EQ(Contents(path), "old\n");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);

  ASSERT_THAT(File::Append(path, longer), IsOk());
  EXPECT_EQ(Contents(path), "old\nsomething longer\n");
}

TEST(File, ReadAllKeepsToItsLimit) {
  const TemporaryFolder folder;
  EXPECT_THAT(File::ReadAll(folder.Write("file", "1234"), 4), IsOk());
  EXPECT_THAT(File::ReadAll(folder.Write("file", "12345"), 4), FailsWith("over the limit of 4 B"));
  EXPECT_THAT(File::ReadAll(folder.path(), 4), FailsWith("Is a directory"));
}

TEST(BlockingQueue, AStopEndsTheWaitButHidesNoItem) {
  BlockingQueue<int> queue;
  std::stop_source source;
  const std::jthread stopper([&] { source.request_stop(); });
  EXPECT_EQ(queue.Take(source.get_token()), std::nullopt);
  queue.Post(7);
  EXPECT_EQ(queue.Take(source.get_token()), 7);
}

}  // namespace
}  // namespace fedagg
