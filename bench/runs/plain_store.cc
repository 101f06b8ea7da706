// The baseline for a round through an object store.
//
//   plain_store URL CLIENTS BYTES ROUNDS whole|parts
//
// A round starts with one PUT of the model. Then all clients run at the same time. Each does a GET
// of the model, a PUT of its update, and a GET of that update. Downloaded bytes are discarded. The
// program prints the seconds of each round.

#include <thread>

#include <fmt/format.h>

#include "core/base/clock.h"
#include "core/net/s3/remove.h"
#include "core/net/s3/upload.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

struct Store {
  void Put(const std::string& key) const {
    const auto send = [&](const s3::Action& action, s3::Range range) {
      s3::Request put = bucket.RequestFor(action);
      put.body = {AsBytes(bytes).subspan(range.begin, range.end - range.begin)};
      return put.Send({})->etag;
    };
    if (!in_parts) return (void)send({"PUT", key}, {0, bytes.size()});
    s3::Upload upload(bucket, key, bytes.size());
    FEDAGG_CHECK(upload.Begin({}).ok());
    while (!upload.has_all_parts())
      FEDAGG_CHECK(upload.Add(send(upload.NextAction(), upload.next())).ok());
    FEDAGG_CHECK(upload.Complete({}).ok());
  }

  void Get(const std::string& key) const {
    s3::Request get = bucket.RequestFor({"GET", key});
    get.range = {0, bytes.size()};
    get.on_data = [](Bytes) { return Status(); };
    FEDAGG_CHECK(get.Send({}).ok());
  }

  s3::Bucket bucket;
  std::string bytes;
  bool in_parts;
};

void Main(std::span<char*> args) {
  FEDAGG_CHECK(args.size() == 6);
  const auto number = [&](size_t index) { return ParseNumber<size_t>(args[index]).value(); };
  const Store store{*s3::Bucket::FromUrl(args[1], *s3::Access::Discover({})),
                    std::string(number(3), 'x'), std::string_view(args[5]) == "parts"};
  FEDAGG_CHECK(store.bucket.RefreshKeys({}).ok());
  for (size_t round = 0; round < number(4); ++round) {
    const TimePoint start = Clock::now();
    store.Put("plain/model");
    std::vector<std::jthread> clients(number(2));
    for (size_t index = 0; std::jthread & client : clients) {
      client = std::jthread([&, key = fmt::format("plain/{}", index++)] {
        store.Get("plain/model");
        store.Put(key);
        store.Get(key);
      });
    }
    clients.clear();
    fmt::print("{}\n", Seconds(Clock::now() - start));
    FEDAGG_CHECK(s3::RemovePrefix(store.bucket, "plain/", "", std::chrono::minutes(1), {}).ok());
  }
}

}  // namespace
}  // namespace fedagg

int main(int argc, char** argv) { fedagg::Main(std::span(argv, argc)); }
