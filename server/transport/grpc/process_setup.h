#pragma once

// These functions change gRPC for the whole process, so a library must not call them.
namespace fedagg {

// The largest buffer that gRPC should take for one read from a socket. Each idle connection keeps
// the unused rest of its last buffer.
inline constexpr int kMaxReadBufferBytes = 128 << 10;

// gRPC 1.51 ignores that limit, and keeps about 4 MiB for each client, unless one of its
// experiments is switched off. This switches it off for the whole process. Call it before any other
// use of gRPC, while no other thread reads the environment.
void MakeGrpcObeyReadBufferLimit();

// Keeps gRPC from shutting down before the process exits. After a write has filled a socket's
// buffer, that shutdown can wait 10 seconds for one of gRPC's own threads.
void KeepGrpcRunning();

}  // namespace fedagg
