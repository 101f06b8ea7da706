#include "server/transport/supernode/node_authentication.h"

#include <cmath>
#include <ctime>

#include "core/crypto/base64.h"

namespace fedagg::supernode {
namespace {

constexpr double kMaxClockDifferenceSeconds = 300;

// A node writes the time in ISO 8601, and always in UTC.
Status CheckTimestamp(const std::string& timestamp) {
  std::tm parts{};
  if (strptime(timestamp.c_str(), "%Y-%m-%dT%H:%M:%S", &parts) == nullptr) {
    return Fail("its request has no timestamp");
  }
  const double difference = std::abs(std::difftime(timegm(&parts), std::time(nullptr)));
  if (difference <= kMaxClockDifferenceSeconds) return {};
  return Fail("its clock differs from the server's by {:.0f} s, and the limit is {} s", difference,
              kMaxClockDifferenceSeconds);
}

}  // namespace

Result<AuthenticatedNode> NodeAuthentication::Authenticate(const HttpRequest& request,
                                                           bool may_skip_signature) {
  const std::string_view key_header = request.header("flwr-public-key");
  if (key_header.empty()) return Fail("its request has no key, so it is not from a SuperNode");
  if (key_header != key_header_) {
    key_ = FEDAGG_TRY(tls::PublicKey::FromPem(crypto::DecodeBase64(key_header).value_or("")));
    key_header_ = key_header;
    has_signed_ = false;
  }
  Identity identity =
      FEDAGG_TRY(authenticator_.Authenticate({.node_key = key_->fingerprint()}, ""));
  if (!may_skip_signature || !has_signed_) {
    const std::string timestamp(request.header("flwr-timestamp"));
    FEDAGG_TRY(CheckTimestamp(timestamp));
    const auto signature = crypto::DecodeBase64(request.header("flwr-signature"));
    if (!signature || !key_->HasSigned(timestamp, *signature)) {
      return Fail("its signature is wrong");
    }
    has_signed_ = true;
  }
  return AuthenticatedNode{key_->fingerprint(), std::move(identity)};
}

}  // namespace fedagg::supernode
