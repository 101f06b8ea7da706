#pragma once

#include <pthread.h>

#include <csignal>

namespace fedagg {

// After this call, a write by the calling thread to a closed pipe or socket fails with EPIPE, and
// does not kill the process. Other threads are not affected. The signal stays blocked until the
// thread ends, so call this only on a thread that fedagg started.
inline void BlockSigpipeOnThisThread() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace fedagg
