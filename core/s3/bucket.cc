#include "core/s3/bucket.h"

#include <openssl/hmac.h>

#include <array>

#include <fmt/chrono.h>

#include "core/base/text.h"
#include "core/base/url.h"
#include "core/tls/crypto.h"
#include "core/tls/pem.h"

namespace fedagg::s3 {
namespace {

constexpr std::string_view kAlgorithm = "AWS4-HMAC-SHA256";

std::string Hmac(std::string_view key, std::string_view text) {
  std::array<unsigned char, 32> digest{};
  FEDAGG_CHECK(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                    reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(),
                    nullptr));
  return {digest.begin(), digest.end()};
}

std::string FirstOf(const char* variable, const char* other, const std::string& otherwise) {
  for (const char* name : {variable, other}) {
    if (std::string value = Environment(name); !value.empty()) return value;
  }
  return otherwise;
}

// Whether the host has the form BUCKET.s3.HOST. A Kubernetes service in a namespace called s3, and
// an endpoint of Amazon's PrivateLink, only look like that.
bool NamesABucket(std::string_view host) {
  const auto has = [host](std::string_view part) { return host.find(part) != host.npos; };
  if (host.ends_with(".svc") || has(".svc.") || host.starts_with("bucket.vpce-")) return false;
  return has(".s3.") || has(".s3-");
}

std::string Endpoint() { return FirstOf("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", ""); }

// Where an s3:// address leads. Amazon's certificate does not cover a bucket's name with dots.
Result<Url> Resolve(const Url& url, const std::string& region) {
  const std::string& name = url.address.host;
  const std::string endpoint = Endpoint();
  if (endpoint.empty() && name.find('.') == std::string::npos) {
    return Url::Parse(fmt::format("https://{}.s3.{}.amazonaws.com/{}", name, region, url.path));
  }
  const std::string amazon = fmt::format("https://s3.{}.amazonaws.com", region);
  return Url::Parse(fmt::format("{}/{}/{}", endpoint.empty() ? amazon : endpoint, name, url.path));
}

}  // namespace

std::optional<Keys> Keys::FromEnvironment() {
  const auto read = [](const char* name) { return std::string(Trim(Environment(name))); };
  Keys keys{read("AWS_ACCESS_KEY_ID"), read("AWS_SECRET_ACCESS_KEY"), read("AWS_SESSION_TOKEN")};
  if (keys.id.empty() || keys.secret.empty()) return std::nullopt;
  return keys;
}

Result<Bucket> Bucket::At(std::string_view location, std::optional<Keys> keys,
                          std::filesystem::path ca) {
  Bucket bucket;
  bucket.region_ = FirstOf("AWS_REGION", "AWS_DEFAULT_REGION", "us-east-1");
  bucket.keys_ = std::move(keys);
  bucket.ca_ = std::move(ca);
  if (!bucket.ca_.empty()) FEDAGG_TRY(tls::ReadAuthority(bucket.ca_));
  Url url = FEDAGG_TRY(Url::Parse(location));
  bool in_host = NamesABucket(url.address.host);
  if (url.scheme == "s3" && url.user.empty()) {
    const std::string host_start = url.address.host + ".s3.";
    url = FEDAGG_TRY(Resolve(url, bucket.region_));
    in_host = url.address.host.starts_with(host_start) && Endpoint().empty();
  }
  if ((url.scheme != "http" && url.scheme != "https") || !url.user.empty() ||
      (!in_host && url.path.empty())) {
    return Fail("it is neither s3://BUCKET nor such as https://HOST/BUCKET");
  }
  if (PercentEncoded(url.path, "/") != url.path || url.path.find("//") != std::string::npos) {
    return Fail("a bucket and a prefix may hold only letters, digits and - . _ ~ /");
  }
  bucket.host_ = url.address.ToString();
  if (url.address.port == 0 || url.address.port == (url.scheme == "http" ? 80 : 443)) {
    bucket.host_.erase(bucket.host_.rfind(':'));
  }
  bucket.url_ = fmt::format("{}://{}", url.scheme, bucket.host_);
  if (!in_host) bucket.path_ = '/' + url.path.substr(0, url.path.find('/'));
  if (url.path.size() > bucket.path_.size())
    bucket.prefix_ = url.path.substr(bucket.path_.size()) + '/';
  return bucket;
}

std::optional<Bucket> Bucket::InPathStyle() const {
  if (!path_.empty() || prefix_.empty()) return std::nullopt;
  Bucket bucket = *this;
  const size_t slash = prefix_.find('/');
  bucket.path_ = '/' + prefix_.substr(0, slash);
  bucket.prefix_ = prefix_.substr(slash + 1);
  return bucket;
}

bool Bucket::Holds(std::string_view url) const {
  return url.starts_with(fmt::format("{}{}/{}", url_, path_, prefix_));
}

std::string Bucket::Sign(const Action& action, std::chrono::seconds lifetime,
                         std::chrono::system_clock::time_point now) const {
  FEDAGG_CHECK(can_sign());
  const std::string time =
      fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(now)));
  const std::array<std::string, 4> parts = {time.substr(0, 8), region_, "s3", "aws4_request"};
  const std::string scope = fmt::format("{}/{}/{}/{}", parts[0], parts[1], parts[2], parts[3]);
  const char* const header_names = action.size ? "content-length;host" : "host";
  const std::string headers = fmt::format(
      "{}host:{}\n", action.size ? fmt::format("content-length:{}\n", *action.size) : "", host_);

  std::map<std::string, std::string> pairs = action.query;
  pairs["X-Amz-Algorithm"] = kAlgorithm;
  pairs["X-Amz-Credential"] = keys_->id + '/' + scope;
  pairs["X-Amz-Date"] = time;
  pairs["X-Amz-Expires"] = std::to_string(lifetime.count());
  pairs["X-Amz-SignedHeaders"] = header_names;
  if (!keys_->session_token.empty()) pairs["X-Amz-Security-Token"] = keys_->session_token;
  std::string query;
  for (const auto& [name, value] : pairs) {
    query += fmt::format("{}{}={}", query.empty() ? "" : "&", PercentEncoded(name),
                         PercentEncoded(value));
  }

  const std::string path = path_ + '/' + PercentEncoded(action.key, "/");
  const std::string request = fmt::format("{}\n{}\n{}\n{}\n{}\nUNSIGNED-PAYLOAD", action.method,
                                          path, query, headers, header_names);
  std::string key = "AWS4" + keys_->secret;
  for (const std::string& part : parts) key = Hmac(key, part);
  const std::string signature =
      Hmac(key, fmt::format("{}\n{}\n{}\n{}", kAlgorithm, time, scope, tls::Sha256(request)));
  return fmt::format("{}{}?{}&X-Amz-Signature={}", url_, path, query, Hex(signature));
}

}  // namespace fedagg::s3
