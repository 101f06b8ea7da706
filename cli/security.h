#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "server/transport/grpc/listener.h"

namespace fedagg::cli {

// What `fedagg certs` calls the files in its folder. A certificate is STEM.pem, and its key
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

  Path certs;  // Gives the defaults of the next four.
  Path certificate;
  Path key;
  Path client_authority;
  Path roster;
  bool insecure = false;
};

// Reads the files into `listen` and a gate. Fails if the address is open to the network without
// both TLS and authentication, unless that was asked for.
Result<std::unique_ptr<Gate>> Secure(SecurityOptions options, ListenOptions& listen);

}  // namespace fedagg::cli
