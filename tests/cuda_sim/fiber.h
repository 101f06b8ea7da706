#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <boost/context/stack_context.hpp>

namespace fedagg::sim {

// A stack of its own, on which `body` runs until it yields. The sanitizers are told of each switch,
// which Boost's own fibers would not do. To ThreadSanitizer a switch orders nothing.
class Fiber {
 public:
  using Body = void (*)(Fiber&);  // Never returns.

  explicit Fiber(Body body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  void Resume();
  void Yield();

 private:
  static void Enter(boost::context::detail::transfer_t from);

  Body body_;
  boost::context::stack_context stack_;
  boost::context::detail::fcontext_t other_;  // Whichever side is not running.

  // For the sanitizers.
  [[maybe_unused]] const void* caller_stack_ = nullptr;
  [[maybe_unused]] size_t caller_stack_size_ = 0;
  [[maybe_unused]] void* own_thread_ = nullptr;
  [[maybe_unused]] void* caller_thread_ = nullptr;
};

// What one side did before Release happens before what another does after Acquire.
void Release(void* token);
void Acquire(void* token);

}  // namespace fedagg::sim
