// These helpers turn ferry's errors into statuses, and its handles into smart pointers.
#ifndef FERRY_ADAPTERS_XLA_HANDLES_H
#define FERRY_ADAPTERS_XLA_HANDLES_H

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "compat.h"
#include "ferry/ferry.h"

namespace ferry::internal {

// ferry numbers its codes as XLA does.
inline absl::Status StatusOf(const ferry_error *error) {
  return {static_cast<absl::StatusCode>(ferry_error_code(error)), ferry_error_message(error)};
}

// Converts the error and destroys it.
inline absl::Status Take(ferry_error *error) {
  absl::Status status = StatusOf(error);
  ferry_error_destroy(error);
  return status;
}

template <auto release> struct Releaser {
  template <typename Object> void operator()(Object *object) const {
    release(object);
  }
};

using ShapePtr = std::unique_ptr<ferry_shape, Releaser<ferry_shape_release>>;
using BlockPtr = std::unique_ptr<ferry_block, Releaser<ferry_block_release>>;
using BufferPtr = std::unique_ptr<ferry_buffer, Releaser<ferry_buffer_release>>;
using InfeedPtr = std::unique_ptr<ferry_infeed, Releaser<ferry_infeed_release>>;
using OutfeedPtr = std::unique_ptr<ferry_outfeed, Releaser<ferry_outfeed_release>>;

// Calls a ferry function whose last parameter receives a handle, and returns an owner of the
// handle.
template <typename Ptr, typename Function, typename... Arguments>
absl::StatusOr<Ptr> Make(Function function, Arguments... arguments) {
  typename Ptr::pointer object = nullptr;
  FERRY_RETURN_IF_ERROR(Take(function(arguments..., &object)));
  return Ptr(object);
}

} // namespace ferry::internal

#endif
