// XLA's shapes and shaped buffers as ferry's, and shapes back again.
#ifndef FERRY_ADAPTERS_XLA_SHAPES_H
#define FERRY_ADAPTERS_XLA_SHAPES_H

#include <vector>

#include "handles.h"
#include "xla/service/shaped_buffer.h"
#include "xla/shape.h"

namespace ferry::internal {

// An array with no layout is row-major. What ferry does not support, such as a tile, is an error.
absl::StatusOr<ShapePtr> ToFerry(const xla::Shape &shape);
xla::Shape ToXla(const ferry_shape *shape);

absl::StatusOr<ShapePtr> TupleOf(const std::vector<ShapePtr> &children);

// ferry sees a tree as a list of leaves, so whether two nest alike is for the adapter to check.
absl::Status CheckSameNesting(const xla::Shape &shape, const xla::Shape &device_shape);

// The error for a shape that does not suit a device buffer's.
absl::Status Mismatch(const xla::Shape &shape, const xla::Shape &device_shape,
                      absl::string_view cause);

inline ferry_region RegionOf(const stream_executor::DeviceMemoryBase &memory) {
  return {const_cast<void *>(memory.opaque()), memory.size(), nullptr};
}

// Reading needs no index tables, and XLA does not always allocate them.
enum class Tables {
  kInclude,
  kOmit,
};

// Borrows the buffer's memory under `shape`, which must nest as the buffer's own does.
absl::StatusOr<BufferPtr> Wrap(ferry_device *device, const xla::ShapedBuffer &buffer,
                               const xla::Shape &shape, Tables tables);

} // namespace ferry::internal

#endif
