#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include <fmt/format.h>

namespace fedagg {

// The names of the files that `fedagg certs` writes. A certificate is STEM.pem, and its key is
// STEM.key.
inline constexpr std::string_view kAuthorityStem = "ca";
inline constexpr std::string_view kServerStem = "server";
inline constexpr std::string_view kClientsFolder = "clients";
inline constexpr std::string_view kRosterFile = "roster";

inline std::filesystem::path CertificateIn(const std::filesystem::path& folder,
                                           std::string_view stem) {
  return folder / fmt::format("{}.pem", stem);
}
inline std::filesystem::path KeyIn(const std::filesystem::path& folder, std::string_view stem) {
  return folder / fmt::format("{}.key", stem);
}

struct SecurityOptions {
  using Path = std::optional<std::filesystem::path>;

  // Takes each missing file from the `certs` folder, if there is one. Server::Create calls this
  // before anything else reads the options.
  void FillFromCertsFolder();

  // Whether a client may join without a token or a certificate.
  bool allows_anonymous() const { return !roster && !client_authority; }

  Path certs;
  Path certificate;
  Path key;
  Path client_authority;
  Path roster;
  bool insecure = false;
};

}  // namespace fedagg
