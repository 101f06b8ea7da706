#include "core/net/s3/bucket.h"

#include <openssl/hmac.h>

#include <array>
#include <mutex>

#include <fmt/chrono.h>

#include "core/crypto/hash.h"
#include "core/net/url.h"
#include "core/text/text.h"

namespace fedagg::s3 {
namespace {

constexpr std::string_view kAlgorithm = "AWS4-HMAC-SHA256";
constexpr auto kRequestLifetime = std::chrono::hours(1);

std::string Hmac(std::string_view key, std::string_view text) {
  std::array<unsigned char, 32> digest{};
  FEDAGG_CHECK(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                    reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(),
                    nullptr));
  return {digest.begin(), digest.end()};
}

// Whether the host has the form BUCKET.s3.HOST. Two kinds of host have that form but name no
// bucket: a Kubernetes service in a namespace called s3, and an endpoint of Amazon's PrivateLink.
bool IsVirtualHostedBucket(std::string_view host) {
  const auto has = [host](std::string_view part) { return host.find(part) != host.npos; };
  if (host.ends_with(".svc") || has(".svc.") || host.starts_with("bucket.vpce-")) return false;
  return has(".s3.") || has(".s3-");
}

std::string HostHeader(const Url& url) {
  std::string host = url.address.ToString();
  if (url.address.port == 0 || url.address.port == (url.scheme == "http" ? 80 : 443)) {
    host.erase(host.rfind(':'));
  }
  return host;
}

}  // namespace

// The bucket's region, which all copies of a Bucket share. Thread-safe.
class Bucket::Region {
 public:
  explicit Region(std::string name) : name_(std::move(name)) {}

  std::string Get() const {
    const std::lock_guard lock(mutex_);
    return name_;
  }

  void Set(std::string name) {
    const std::lock_guard lock(mutex_);
    name_ = std::move(name);
  }

 private:
  mutable std::mutex mutex_;
  std::string name_;  // Guarded by mutex_.
};

Result<Bucket> Bucket::FromUrl(std::string_view location, Access access) {
  Bucket bucket;
  bucket.region_ = std::make_shared<Region>(std::move(access.region));
  bucket.credentials_ = std::move(access.credentials);
  bucket.ca_ = std::move(access.ca);
  FEDAGG_TRY(bucket.Locate(location, access.endpoint));
  return bucket;
}

Status Bucket::Locate(std::string_view location, const std::string& endpoint) {
  Url url = FEDAGG_TRY(Url::Parse(location));
  bool in_host = IsVirtualHostedBucket(url.address.host);
  if (url.scheme == "s3" && url.user.empty()) {
    // `address` would give a bucket called 12345 as the IP address 0.0.48.57.
    const std::string name = url.host_and_port.substr(0, url.host_and_port.find(':'));
    is_amazon_ = endpoint.empty();
    // Amazon's certificate does not cover a bucket name that has dots, so such a name goes in the
    // path.
    in_host = is_amazon_ && name.find('.') == std::string::npos;
    if (in_host) host_ = name + '.';
    const std::string root = is_amazon_ ? "https://" + HostIn(region()) : endpoint;
    url = FEDAGG_TRY(Url::Parse(fmt::format("{}/{}/{}", root, in_host ? "" : name, url.path)));
  }
  if ((url.scheme != "http" && url.scheme != "https") || !url.user.empty() ||
      (!in_host && url.path.empty())) {
    return Fail("it is neither s3://BUCKET nor such as https://HOST/BUCKET");
  }
  if (PercentEncoded(url.path, "/") != url.path || url.path.find("//") != std::string::npos) {
    return Fail("a bucket and a prefix may hold only letters, digits and - . _ ~ /");
  }
  scheme_ = url.scheme;
  if (!is_amazon_) host_ = HostHeader(url);
  if (!in_host) path_ = '/' + url.path.substr(0, url.path.find('/'));
  if (url.path.size() > path_.size()) prefix_ = url.path.substr(path_.size()) + '/';
  return {};
}

std::string Bucket::region() const { return region_->Get(); }

std::string Bucket::HostIn(const std::string& region) const {
  return is_amazon_ ? host_ + AmazonHost("s3", region) : host_;
}

std::string Bucket::url() const {
  return fmt::format("{}://{}{}/{}", scheme_, HostIn(region()), path_, prefix_);
}

std::optional<Bucket> Bucket::InPathStyle() const {
  if (is_amazon_ || !path_.empty() || prefix_.empty()) return std::nullopt;
  Bucket bucket = *this;
  const size_t slash = prefix_.find('/');
  bucket.path_ = '/' + prefix_.substr(0, slash);
  bucket.prefix_ = prefix_.substr(slash + 1);
  return bucket;
}

Bucket::Signer Bucket::CurrentSigner() const {
  FEDAGG_CHECK(can_sign());
  return {credentials_->current(), region()};
}

Request Bucket::RequestFor(const Action& action) const {
  const auto signer = std::make_shared<Signer>(CurrentSigner());
  Request request{action.method, SignAs(*signer, action, kRequestLifetime, WallClock::now()), ca_};
  request.sign_again = [bucket = *this, action, signer](
                           const ErrorReply& error_reply,
                           const std::stop_token& stop) -> Result<std::optional<std::string>> {
    if (!FEDAGG_TRY(bucket.AdjustForRetry(*signer, error_reply, stop))) return std::nullopt;
    *signer = bucket.CurrentSigner();
    return bucket.SignAs(*signer, action, kRequestLifetime, WallClock::now());
  };
  return request;
}

// Gets new keys or changes the region, as the store's reply requires. Returns whether the store
// might accept a new signature.
Result<bool> Bucket::AdjustForRetry(const Signer& refused, const ErrorReply& error_reply,
                                    const std::stop_token& stop) const {
  if (error_reply.is_key_error()) {
    if (!error_reply.is_expired_key_error() && credentials_->ShouldRetryUnknownKeys()) {
      return Error{fmt::format("the store does not know its keys ({})", error_reply.code),
                   ErrorCode::kUnreachable};
    }
    credentials_->Reject(refused.keys, error_reply.code);
    FEDAGG_TRY(RefreshKeys(stop));
    return true;
  }
  if (error_reply.region.empty() || error_reply.region == refused.region) return false;
  region_->Set(error_reply.region);
  return true;
}

std::string Bucket::Sign(const Action& action, std::chrono::seconds lifetime,
                         WallClock::time_point now) const {
  return SignAs(CurrentSigner(), action, lifetime, now);
}

std::string Bucket::SignAs(const Signer& signer, const Action& action,
                           std::chrono::seconds lifetime, WallClock::time_point now) const {
  const auto& [keys, region] = signer;
  const std::string host = HostIn(region);
  const std::string time = fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(WallClock::to_time_t(now)));
  const std::array<std::string, 4> parts = {time.substr(0, 8), region, "s3", "aws4_request"};
  const std::string scope = fmt::format("{}/{}/{}/{}", parts[0], parts[1], parts[2], parts[3]);
  const char* const header_names = action.size ? "content-length;host" : "host";
  const std::string headers = fmt::format(
      "{}host:{}\n", action.size ? fmt::format("content-length:{}\n", *action.size) : "", host);

  Query pairs = action.query;
  pairs["X-Amz-Algorithm"] = kAlgorithm;
  pairs["X-Amz-Credential"] = keys.id + '/' + scope;
  pairs["X-Amz-Date"] = time;
  pairs["X-Amz-Expires"] = std::to_string(lifetime.count());
  pairs["X-Amz-SignedHeaders"] = header_names;
  if (!keys.session_token.empty()) pairs["X-Amz-Security-Token"] = keys.session_token;
  std::string query;
  for (const auto& [name, value] : pairs) {
    query += fmt::format("{}{}={}", query.empty() ? "" : "&", PercentEncoded(name),
                         PercentEncoded(value));
  }

  const std::string path = path_ + '/' + PercentEncoded(action.key, "/");
  const std::string request = fmt::format("{}\n{}\n{}\n{}\n{}\nUNSIGNED-PAYLOAD", action.method,
                                          path, query, headers, header_names);
  std::string key = "AWS4" + keys.secret;
  for (const std::string& part : parts) key = Hmac(key, part);
  const std::string signature =
      Hmac(key, fmt::format("{}\n{}\n{}\n{}", kAlgorithm, time, scope, crypto::Sha256(request)));
  return fmt::format("{}://{}{}?{}&X-Amz-Signature={}", scheme_, host, path, query, Hex(signature));
}

}  // namespace fedagg::s3
