#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <fmt/core.h>

#include "core/base/check.h"

namespace fedagg {

// The few kinds of error that a program may want to tell from the rest. More may be added.
enum class ErrorCode {
  kOther,
  kUnimplemented,  // A client has no code for a kind of task.
  kUnreachable,    // No server answered in time.
  kTurnedAway,     // The server will not have this client, or the client will not have it.
  kRunFailed,      // The server ended the run without completing it.
  kTaskFailed,     // A client says that it could not do a task.
  kTryAgain,       // The cause has been removed, so the same work may now succeed.
};

// Something that a peer, file, disk or device caused. The message is for the user: it names the
// cause, starts in lower case and has no full stop, so that callers can put context before it.
struct Error {  // NOLINT(clang-analyzer-core.uninitialized.Assign): it misreads std::variant.
  std::string message;
  ErrorCode code = ErrorCode::kOther;
};

template <typename... Args>
Error Fail(fmt::format_string<Args...> format, Args&&... args) {
  return {fmt::format(format, std::forward<Args>(args)...)};
}

// A value, or the error that prevented it. Reading the side that is absent is a bug, and aborts.
template <typename T>
class [[nodiscard]] Result {
 public:
  Result()
    requires std::same_as<T, std::monostate>
  = default;
  Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}
  template <std::convertible_to<T> U = T>
  Result(U&& value) : state_(std::in_place_index<0>, std::forward<U>(value)) {}

  bool ok() const { return state_.index() == 0; }

  T& operator*() & { return *operator->(); }
  const T& operator*() const& { return *operator->(); }
  T&& operator*() && { return std::move(*operator->()); }
  T* operator->() { return NotNull(std::get_if<0>(&state_)); }
  const T* operator->() const { return NotNull(std::get_if<0>(&state_)); }

  const Error& error() const { return *NotNull(std::get_if<1>(&state_)); }

  // Turns the error "cause" into "context: cause", and passes a value through.
  Result In(std::string_view context) && {
    if (ok()) return std::move(**this);
    return Error{fmt::format("{}: {}", context, error().message), error().code};
  }

 private:
  template <typename Alternative>
  static Alternative* NotNull(Alternative* alternative) {
    FEDAGG_CHECK(alternative != nullptr);
    return alternative;
  }

  std::variant<T, Error> state_;
};

// The result of work that yields no value. `return {};` is success.
using Status = Result<std::monostate>;

}  // namespace fedagg

// Evaluates to the value of a Result, or returns its error from the enclosing function.
#define FEDAGG_TRY(...)                                  \
  __extension__({                                        \
    auto fedagg_tried = (__VA_ARGS__);                   \
    if (!fedagg_tried.ok()) return fedagg_tried.error(); \
    *std::move(fedagg_tried);                            \
  })
