#include "core/net/s3/remove.h"

#include <set>

#include "core/concurrency/deadline.h"

namespace fedagg::s3 {
namespace {

constexpr Duration kRemovalTimeout = std::chrono::minutes(1);
constexpr size_t kMaxPages = 10'000;

bool IsUnreachable(const Error& error) { return error.code == ErrorCode::kUnreachable; }

// The outcome of deleting several entries.
struct Deletion {
  Status status;
  bool left_versions = false;  // Whether the store only hid an object behind a delete marker.
};

// Removes the objects, versions and uploads under one prefix.
struct PrefixRemover {
  Result<Request::Response> Send(const Action& action) const {
    return bucket.RequestFor(action).Send(Deadline(timeout, stop).token());
  }

  // Reads every page of a list. An empty page need not be the last page. Nothing may be removed
  // before all pages are read, because the marker for the next page names an entry.
  Result<std::vector<ListEntry>> List(ListKind kind) const {
    std::vector<ListEntry> entries;
    std::set<Query> markers;
    for (std::optional<Query> next = Query(); next;) {
      if (!markers.insert(*next).second || markers.size() > kMaxPages) {
        return Error{"the store's list has no end", ErrorCode::kUnreachable};
      }
      next->merge(ListQuery(kind, prefix));
      const Request::Response response = FEDAGG_TRY(Send({"GET", "", *next}));
      ListPage page = FEDAGG_TRY(ParseListPage(response.body, kind));
      for (ListEntry& entry : page.entries) {
        if (entry.key != kept && entry.key.starts_with(prefix)) entries.push_back(std::move(entry));
      }
      next = std::move(page.next);
    }
    return entries;
  }

  // If the store refuses to delete an entry, the other entries are still deleted.
  Deletion Delete(const std::vector<ListEntry>& entries) const {
    Deletion deletion;
    for (const ListEntry& entry : entries) {
      const auto response = Send({"DELETE", entry.key, entry.query});
      if (response.ok()) {
        deletion.left_versions |= response->is_delete_marker;
        continue;
      }
      deletion.status = response.error();
      if (IsUnreachable(response.error())) break;
    }
    return deletion;
  }

  Status RemoveVersions() const { return Delete(FEDAGG_TRY(List(ListKind::kVersions))).status; }

  // Deletes by version if possible, and otherwise by key. Some stores have no versions, and a
  // bucket without versions must work without the permission to list or delete them.
  Status RemoveObjects() const {
    Status by_version = RemoveVersions();
    if (by_version.ok() || IsUnreachable(by_version.error())) return by_version;
    const Deletion by_key = Delete(FEDAGG_TRY(List(ListKind::kObjects)));
    return by_key.status.ok() && by_key.left_versions ? by_version : by_key.status;
  }

  Status RemoveUploads() const {
    const auto uploads = List(ListKind::kUploads);
    if (uploads.ok()) return Delete(*uploads).status;
    // Some stores cannot list uploads. Their unfinished uploads expire instead.
    return IsUnreachable(uploads.error()) ? Status(uploads.error()) : Status();
  }

  Status RemoveAll() const {
    Status objects = RemoveObjects();
    if (!objects.ok() && IsUnreachable(objects.error())) return objects;
    const Status uploads = RemoveUploads();
    return objects.ok() ? uploads : objects;
  }

  // Only a list request shows whether the host name includes the bucket. So if the work fails, try
  // it again with the bucket in the path.
  Status InEitherStyle(Status (PrefixRemover::*work)() const) const {
    Status done = (this->*work)();
    const std::optional<Bucket> path_style = bucket.InPathStyle();
    if (done.ok() || IsUnreachable(done.error()) || !path_style) return done;
    const auto without_bucket = [](const std::string& key) {
      return key.substr(key.find('/') + 1);
    };
    const PrefixRemover other{*path_style, without_bucket(prefix), without_bucket(kept), timeout,
                              stop};
    return (other.*work)().ok() ? Status() : done;
  }

  Bucket bucket;
  std::string prefix;
  std::string kept;
  Duration timeout;
  std::stop_token stop;
};

}  // namespace

Status Remove(const Bucket& bucket, const std::string& key, const std::stop_token& stop) {
  const Request::Response response = FEDAGG_TRY(bucket.RequestFor({"DELETE", key}).Send(stop));
  // The reply does not show what is left: a repeated upload makes several versions, and MinIO does
  // not report the delete marker that it leaves when versioning is suspended. So always list the
  // versions.
  Status removed = PrefixRemover{bucket, key, "", kRemovalTimeout, stop}.InEitherStyle(
      &PrefixRemover::RemoveVersions);
  if (!response.is_delete_marker) return {};
  return std::move(removed).In(
      "the bucket keeps versions, and removing them takes s3:ListBucketVersions, "
      "s3:DeleteObjectVersion and no object lock");
}

Status RemovePrefix(const Bucket& bucket, const std::string& prefix, const std::string& kept,
                    Duration timeout, const std::stop_token& stop) {
  return PrefixRemover{bucket, prefix, kept, timeout, stop}.InEitherStyle(
      &PrefixRemover::RemoveAll);
}

}  // namespace fedagg::s3
