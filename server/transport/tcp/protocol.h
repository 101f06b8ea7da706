#pragma once

#include <optional>
#include <string_view>

// Recognises a client that has dialled the port of another protocol.
namespace fedagg {

enum class Protocol { kGrpc, kFleetApi };

// This many bytes hold the first message of TLS.
inline constexpr size_t kProtocolGuessBytes = 4096;

// Returns the protocol that a connection's first bytes ask for, with or without TLS. Returns
// nothing unless they are clear.
std::optional<Protocol> GuessProtocol(std::string_view start);

// Says what to do about a client that speaks this protocol at another protocol's port.
std::string_view AdviceForWrongPort(Protocol spoken);

}  // namespace fedagg
