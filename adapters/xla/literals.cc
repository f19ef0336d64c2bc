#include "literals.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "xla/shape_util.h"

namespace ferry::internal {
namespace {

// XLA allocates a literal by its layout but indexes it by whole bytes, so a literal with a packed
// layout, such as E(4), is too small.
absl::Status CheckIsUnpacked(const xla::Shape &array) {
  const int64_t bits = array.has_layout() ? array.layout().element_size_in_bits() : 0;
  if (bits == 0 || bits == 8 * xla::ShapeUtil::ByteSizeOfPrimitiveType(array.element_type())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the literal's ", array.ToString(/*print_layout=*/true),
                   " is a device shape: on the host an element takes whole bytes, with no E(n)"));
}

} // namespace

absl::StatusOr<LiteralViews> LiteralViews::OfSource(const xla::LiteralBase &literal,
                                                    Leaves leaves) {
  return Of(literal, leaves, /*is_source=*/true);
}

absl::StatusOr<LiteralViews> LiteralViews::OfDestination(xla::MutableLiteralBase &literal,
                                                         Leaves leaves) {
  return Of(literal, leaves, /*is_source=*/false);
}

absl::StatusOr<LiteralViews> LiteralViews::OfArray(const void *data, xla::PrimitiveType type,
                                                   absl::Span<const int64_t> dims,
                                                   absl::Span<const int64_t> byte_strides) {
  if (!byte_strides.empty() && byte_strides.size() != dims.size()) {
    return absl::InvalidArgumentError(absl::StrCat("an array of ", dims.size(), " dimensions has ",
                                                   byte_strides.size(), " strides"));
  }
  auto copy_of = [](absl::Span<const int64_t> numbers) {
    auto copy = numbers.empty() ? nullptr : std::make_unique<int64_t[]>(numbers.size());
    std::copy(numbers.begin(), numbers.end(), copy.get());
    return copy;
  };
  LiteralViews self;
  self.dims_ = copy_of(dims);
  self.byte_strides_ = copy_of(byte_strides);
  self.views_.push_back({const_cast<void *>(data), type, static_cast<int32_t>(dims.size()),
                         self.dims_.get(), self.byte_strides_.get()});
  return self;
}

absl::StatusOr<LiteralViews> LiteralViews::Of(const xla::LiteralBase &literal, Leaves leaves,
                                              bool is_source) {
  size_t dim_count = 0;
  xla::ShapeUtil::ForEachSubshape(literal.shape(),
                                  [&](const xla::Shape &node, const xla::ShapeIndex &) {
                                    dim_count += node.IsArray() ? node.dimensions().size() : 0;
                                  });
  LiteralViews self;
  self.dims_ = std::make_unique<int64_t[]>(dim_count);
  self.byte_strides_ = std::make_unique<int64_t[]>(dim_count);
  self.live_sizes_ = std::make_unique<int64_t[]>(is_source ? 0 : dim_count);

  int64_t *dims = self.dims_.get();
  int64_t *strides = self.byte_strides_.get();
  auto add_view = [&](const xla::Shape &node, const xla::ShapeIndex &index) -> absl::Status {
    const auto type = static_cast<int32_t>(node.element_type());
    if (!node.IsArray()) {
      if (!node.IsTuple() && leaves == Leaves::kAll) {
        self.views_.push_back({nullptr, type, 0, nullptr, nullptr});
      }
      return absl::OkStatus();
    }
    const auto rank = static_cast<int32_t>(node.dimensions().size());
    FERRY_RETURN_IF_ERROR(CheckIsUnpacked(node));
    FERRY_RETURN_IF_ERROR(HostStrides(node, absl::MakeSpan(strides, rank)));
    for (int32_t axis = 0; axis < rank; axis++) {
      // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete): dim_count includes this axis.
      dims[axis] = is_source ? literal.GetDynamicSize(axis, index) : node.dimensions(axis);
      if (dims[axis] < 0 || dims[axis] > node.dimensions(axis)) {
        return absl::InvalidArgumentError(absl::StrCat("the literal's ", node.ToString(),
                                                       " has the impossible size ", dims[axis],
                                                       " in dimension ", axis));
      }
    }
    self.views_.push_back(
        {const_cast<void *>(literal.untyped_data(index)), type, rank, dims, strides});
    dims += rank;
    strides += rank;
    return absl::OkStatus();
  };
  FERRY_RETURN_IF_ERROR(xla::ShapeUtil::ForEachSubshapeWithStatus(literal.shape(), add_view));
  return self;
}

const char *LiteralViews::FindMismatch(const ferry_shape *device_shape) const {
  for (size_t i = 0; i < views_.size(); i++) {
    const ferry_view &view = views_[i];
    const ferry_shape *leaf = ferry_shape_leaf(device_shape, i);
    if (view.type != ferry_shape_type(leaf) || view.rank != ferry_shape_rank(leaf)) {
      return "a leaf has another type or rank";
    }
    for (int32_t axis = 0; axis < view.rank; axis++) {
      const int64_t bound = ferry_shape_dims(leaf)[axis];
      const bool is_dynamic = (ferry_shape_dynamic_axes(leaf) >> axis & 1) != 0;
      if (is_dynamic ? view.dims[axis] > bound : view.dims[axis] != bound) {
        return is_dynamic ? "a leaf is above its bound" : "a leaf has other dimensions";
      }
    }
  }
  return nullptr;
}

absl::Status LiteralViews::StoreLiveSizes(xla::MutableLiteralBase &literal) const {
  const int64_t *next = live_sizes_.get();
  absl::Status status;
  auto store = [&](const xla::Shape &node, const xla::ShapeIndex &index) {
    const absl::Span<const int64_t> live(next, node.IsArray() ? node.dimensions().size() : 0);
    next += live.size();
    for (int axis = 0; axis < static_cast<int>(live.size()); axis++) {
      if (node.is_dynamic_dimension(axis)) {
        literal.SetDynamicSize(axis, index, static_cast<int32_t>(live[axis]));
      } else if (live[axis] != node.dimensions(axis)) {
        status.Update(absl::InvalidArgumentError(
            absl::StrCat("a value of sizes [", absl::StrJoin(live, ","),
                         "] fills only a corner of the literal's ", node.ToString(),
                         ", whose dimension ", axis, " is not dynamic")));
      }
    }
  };
  xla::ShapeUtil::ForEachSubshape(literal.shape(), store);
  return status;
}

} // namespace ferry::internal
