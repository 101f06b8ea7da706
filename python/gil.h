#pragma once

#include <Python.h>
#include <unistd.h>

namespace fedagg::python {

// Releases the GIL while it lives. Unlike nanobind's guard, it is safe on a daemon thread.
class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

  // Before Python 3.14, a thread that asks for the GIL during shutdown is ended with pthread_exit.
  // That unwinds the stack, and aborts the process in the first destructor. So the thread waits
  // here for the process to end, as later versions of Python make it do.
  ~GilRelease() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace fedagg::python
