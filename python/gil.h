#pragma once

#include <Python.h>
#include <unistd.h>

namespace fedagg::python {

// Releases the GIL until it is destroyed. Unlike nanobind's guard, it is safe on a daemon thread.
class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

  // Before Python 3.14, a thread that asks for the GIL during shutdown is ended with pthread_exit.
  // That unwinds the stack, which aborts the process at the first destructor. So the thread waits
  // here until the process ends, as it does in later versions of Python.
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
