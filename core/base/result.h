#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <fmt/core.h>

#include "core/base/check.h"

namespace fedagg {

// The kinds of error that a program may want to handle in a special way. Later versions may add
// more.
enum class ErrorCode {
  kOther,
  kUnimplemented,  // The client does not implement this kind of task.
  kUnreachable,    // No server answered in time.
  kTurnedAway,     // The server refuses this client, or the client refuses the server.
  kRunFailed,      // The server ended the run without completing it.
  kTaskFailed,     // A client reports that it could not do a task.
  kTryAgain,       // The cause has been removed, so the same work may now succeed.
  kHookFailed,     // A function of the program that hosts the server has failed.
};

// A failure that a peer, a file, a disk or a device caused. The message is for the user, and names
// the cause. It starts in lower case and has no full stop, so that callers can put context before
// it.
struct Error {  // NOLINT(clang-analyzer-core.uninitialized.Assign): it misreads std::variant.
  std::string message;
  ErrorCode code = ErrorCode::kOther;
};

template <typename... Args>
Error Fail(fmt::format_string<Args...> format, Args&&... args) {
  return {fmt::format(format, std::forward<Args>(args)...)};
}

// Holds either a value or an error. It is a bug to read the value of a failed result, or the error
// of a successful result, and the program then aborts.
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

  // Changes the error message "cause" to "context: cause". A value is returned unchanged.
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

// The result of an operation that has no value to return. `return {};` means success.
using Status = Result<std::monostate>;

}  // namespace fedagg

// Evaluates to the value of a Result, or returns its error from the enclosing function.
#define FEDAGG_TRY(...)                                  \
  __extension__({                                        \
    auto fedagg_tried = (__VA_ARGS__);                   \
    if (!fedagg_tried.ok()) return fedagg_tried.error(); \
    *std::move(fedagg_tried);                            \
  })
