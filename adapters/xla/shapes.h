// These functions convert XLA's shapes and shaped buffers to ferry's, and convert shapes back.
#ifndef FERRY_ADAPTERS_XLA_SHAPES_H
#define FERRY_ADAPTERS_XLA_SHAPES_H

#include <cstdint>
#include <vector>

#include "handles.h"
#include "xla/service/shaped_buffer.h"
#include "xla/shape.h"

namespace ferry::internal {

// An array with no layout is row-major. What ferry does not support, such as a tile, is an error.
absl::StatusOr<ShapePtr> ToFerry(const xla::Shape &shape);
xla::Shape ToXla(const ferry_shape *shape);

absl::StatusOr<ShapePtr> TupleOf(const std::vector<ShapePtr> &children);
absl::StatusOr<ShapePtr> ShapeOfBytes(int64_t count);

// ferry sees a tree as a list of leaves, so the adapter has to check that two trees nest alike.
absl::Status CheckSameNesting(const xla::Shape &shape, const xla::Shape &device_shape);

// Returns the error for a shape that does not match a device buffer's shape.
absl::Status Mismatch(const xla::Shape &shape, const xla::Shape &device_shape,
                      absl::string_view cause);

inline ferry_region RegionOf(const DeviceAddress &memory) {
  return {const_cast<void *>(memory.opaque()), memory.size(), nullptr};
}

// Reading needs no index tables, and XLA does not always allocate them.
enum class Tables {
  kInclude,
  kOmit,
};

// Wraps the buffer's memory, which it only borrows. `shape` must nest as the buffer's own shape
// does.
absl::StatusOr<BufferPtr> Wrap(ferry_device *device, const xla::ShapedBuffer &buffer,
                               const xla::Shape &shape, Tables tables);

} // namespace ferry::internal

#endif
