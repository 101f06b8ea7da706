#pragma once

#include <nanobind/nanobind.h>

namespace fedagg::python {

// While an object of this class exists, the log's messages wait for Python's `take_log`, and do not
// go to standard error. All servers and clients of a process share one log.
class LogCapture {
 public:
  LogCapture();
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;
  ~LogCapture();
};

void BindLog(nanobind::module_& module);

}  // namespace fedagg::python
