// This file describes XLA's literals as ferry's views.
//
// A dynamic literal is strided by its bounds, while XLA's programs keep the live elements
// compacted. A view has strides, so ferry converts between the two as it copies.
#ifndef FERRY_ADAPTERS_XLA_LITERALS_H
#define FERRY_ADAPTERS_XLA_LITERALS_H

#include <cstdint>
#include <vector>

#include "handles.h"
#include "xla/literal.h"

namespace ferry::internal {

// A feed carries only arrays, because those are all that a thunk knows of.
enum class Leaves {
  kAll,
  kArrays,
};

// This holds a view of each leaf. The views borrow the literal's elements, and nothing else of it.
class LiteralViews {
public:
  // A source's views have the live sizes, and a destination's have the bounds.
  static absl::StatusOr<LiteralViews> OfSource(const xla::LiteralBase &literal, Leaves leaves);
  static absl::StatusOr<LiteralViews> OfDestination(xla::MutableLiteralBase &literal,
                                                    Leaves leaves);
  // This is a source that is in no literal. With no strides it is dense and row-major.
  static absl::StatusOr<LiteralViews> OfArray(const void *data, xla::PrimitiveType type,
                                              absl::Span<const int64_t> dims,
                                              absl::Span<const int64_t> byte_strides);

  const ferry_view *data() const {
    return views_.data();
  }
  size_t size() const {
    return views_.size();
  }

  // Returns why a source does not fit the device shape, or null if it fits. Both must have the same
  // number of leaves.
  const char *FindMismatch(const ferry_shape *device_shape) const;

  // A download writes the live sizes here, and StoreLiveSizes then sets them in the destination.
  int64_t *live_sizes() {
    return live_sizes_.get();
  }
  absl::Status StoreLiveSizes(xla::MutableLiteralBase &literal) const;

private:
  static absl::StatusOr<LiteralViews> Of(const xla::LiteralBase &literal, Leaves leaves,
                                         bool is_source);

  std::vector<ferry_view> views_;
  // Each of these arrays has one number for every dimension of every leaf.
  std::unique_ptr<int64_t[]> dims_;
  std::unique_ptr<int64_t[]> byte_strides_;
  std::unique_ptr<int64_t[]> live_sizes_;
};

} // namespace ferry::internal

#endif
