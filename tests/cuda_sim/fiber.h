#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <boost/context/stack_context.hpp>

namespace fedagg::sim {

// Runs `body` on its own stack until it yields. It reports each switch to the sanitizers, which
// Boost's own fibers do not. For ThreadSanitizer, a switch does not order memory accesses.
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
  boost::context::detail::fcontext_t other_;  // The context that is not running.

  // For the sanitizers.
  [[maybe_unused]] const void* caller_stack_ = nullptr;
  [[maybe_unused]] size_t caller_stack_size_ = 0;
  [[maybe_unused]] void* own_thread_ = nullptr;
  [[maybe_unused]] void* caller_thread_ = nullptr;
};

// Tells ThreadSanitizer that everything before Release happens before everything after an Acquire
// of the same token.
void Release(void* token);
void Acquire(void* token);

}  // namespace fedagg::sim
