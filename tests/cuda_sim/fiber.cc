#include "tests/cuda_sim/fiber.h"

#include <sanitizer/common_interface_defs.h>
#include <sanitizer/tsan_interface.h>

#include <boost/context/protected_fixedsize_stack.hpp>

// The simulator itself is not built with ThreadSanitizer, so that only races in kernels are
// reported.
#ifdef SIMULATOR_FINDS_RACES
#define FOR_TSAN(...) __VA_ARGS__
#else
#define FOR_TSAN(...)
#endif

#ifdef __SANITIZE_ADDRESS__
#define FOR_ASAN(...) __VA_ARGS__
#else
#define FOR_ASAN(...)
#endif

namespace fedagg::sim {

namespace context = boost::context::detail;

// Fibers last as long as the program, so their stacks are never freed.
Fiber::Fiber(Body body)
    : body_(body),
      stack_(boost::context::protected_fixedsize_stack(256 << 10).allocate()),
      other_(context::make_fcontext(stack_.sp, stack_.size, Enter)) {
  FOR_TSAN(own_thread_ = __tsan_create_fiber(0));
}

void Fiber::Enter(context::transfer_t from) {
  Fiber& self = *static_cast<Fiber*>(from.data);
  FOR_ASAN(__sanitizer_finish_switch_fiber(nullptr, &self.caller_stack_, &self.caller_stack_size_));
  self.other_ = from.fctx;
  self.body_(self);
}

void Fiber::Resume() {
  FOR_ASAN(void* frames = nullptr);
  FOR_ASAN(__sanitizer_start_switch_fiber(&frames, static_cast<char*>(stack_.sp) - stack_.size,
                                          stack_.size));
  FOR_TSAN(caller_thread_ = __tsan_get_current_fiber());
  FOR_TSAN(__tsan_switch_to_fiber(own_thread_, __tsan_switch_to_fiber_no_sync));
  other_ = context::jump_fcontext(other_, this).fctx;
  FOR_ASAN(__sanitizer_finish_switch_fiber(frames, nullptr, nullptr));
}

void Fiber::Yield() {
  FOR_ASAN(void* frames = nullptr);
  FOR_ASAN(__sanitizer_start_switch_fiber(&frames, caller_stack_, caller_stack_size_));
  FOR_TSAN(__tsan_switch_to_fiber(caller_thread_, __tsan_switch_to_fiber_no_sync));
  other_ = context::jump_fcontext(other_, nullptr).fctx;
  FOR_ASAN(__sanitizer_finish_switch_fiber(frames, &caller_stack_, &caller_stack_size_));
}

void Release([[maybe_unused]] void* token) { FOR_TSAN(__tsan_release(token)); }
void Acquire([[maybe_unused]] void* token) { FOR_TSAN(__tsan_acquire(token)); }

}  // namespace fedagg::sim
