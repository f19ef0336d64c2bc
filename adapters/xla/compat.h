// These names cover what XLA has renamed since TensorFlow 2.19. It deprecates the old spellings,
// and the old release lacks the new ones.
#ifndef FERRY_ADAPTERS_XLA_COMPAT_H
#define FERRY_ADAPTERS_XLA_COMPAT_H

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "xla/shape.h"
#include "xla/shape_util.h"
#include "xla/stream_executor/platform.h"

#if __has_include("xla/stream_executor/device_address.h")
#define FERRY_XLA_IS_CURRENT 1
#include "absl/status/status_macros.h"
#include "xla/stream_executor/device_address.h"
#define FERRY_RETURN_IF_ERROR ABSL_RETURN_IF_ERROR
#define FERRY_ASSIGN_OR_RETURN ABSL_ASSIGN_OR_RETURN
#else
#define FERRY_XLA_IS_CURRENT 0
#include "tsl/platform/errors.h"
#include "tsl/platform/statusor.h"
#include "xla/stream_executor/device_memory.h"
#define FERRY_RETURN_IF_ERROR TF_RETURN_IF_ERROR
#define FERRY_ASSIGN_OR_RETURN TF_ASSIGN_OR_RETURN
#endif

namespace ferry {

namespace se = ::stream_executor;

#if FERRY_XLA_IS_CURRENT
using DeviceAddress = se::DeviceAddressBase;
using XlaPlatformId = se::PlatformId;
#else
using DeviceAddress = se::DeviceMemoryBase;
using XlaPlatformId = se::Platform::Id;
#endif

namespace internal {

// Gives the strides of an array on the host, where a sub-byte element takes a byte.
inline absl::Status HostStrides(const xla::Shape &array, absl::Span<int64_t> out_strides) {
#if FERRY_XLA_IS_CURRENT
  return xla::ShapeUtil::UnpackedByteStrides(array, out_strides);
#else
  return xla::ShapeUtil::ByteStrides(array, out_strides);
#endif
}

} // namespace internal
} // namespace ferry

#endif
