#include "server/transport/flower/authentication.h"

#include "core/text/text.h"

namespace fedagg::flower {
namespace {

// A client may have read its token from a file, so the token may be bytes, or end with a newline.
std::string TokenIn(const Scalar& property) {
  const auto* blob = std::get_if<Blob>(&property);
  return std::string(Trim(blob != nullptr ? blob->bytes : ToString(property)));
}

}  // namespace

Result<Identity> AuthenticateByProperties(const Authenticator& authenticator,
                                          Credentials credentials, Answer& properties) {
  if (const auto* error = std::get_if<Error>(&properties)) return *error;
  if (!std::holds_alternative<TaskResponse>(properties)) properties = TaskResponse{};
  ScalarMap& values = std::get<TaskResponse>(properties).values;
  if (const auto token = values.extract(kTokenProperty))
    credentials.token = TokenIn(token.mapped());
  Result<Identity> identity = authenticator.Authenticate(
      credentials, values.contains("name") ? ToString(values["name"]) : "");
  if (identity.ok() || !credentials.token.empty()) return identity;
  return Fail("{}; a Flower client returns a token from get_properties, as '{}'",
              identity.error().message, kTokenProperty);
}

}  // namespace fedagg::flower
