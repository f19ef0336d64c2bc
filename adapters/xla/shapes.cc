#include "shapes.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "xla/layout.h"
#include "xla/shape_util.h"

namespace ferry::internal {
namespace {

xla::Layout LayoutWith(absl::Span<const int64_t> minor_to_major, int64_t element_bits,
                       int64_t memory_space) {
  xla::Layout layout(minor_to_major);
  layout.set_element_size_in_bits(element_bits);
  layout.set_memory_space(static_cast<int8_t>(memory_space));
  return layout;
}

// Returns whether ferry_array_options can describe the leaf completely.
bool IsPlainArray(const xla::Shape &leaf) {
  if (!leaf.IsArray() || leaf.dimensions().size() > FERRY_MAX_RANK || leaf.is_unbounded_dynamic()) {
    return false;
  }
  if (!leaf.has_layout()) {
    return true;
  }
  const xla::Layout &layout = leaf.layout();
  return layout.minor_to_major().size() == leaf.dimensions().size() &&
         layout == LayoutWith(layout.minor_to_major(), layout.element_size_in_bits(),
                              layout.memory_space());
}

absl::StatusOr<ShapePtr> LeafToFerry(const xla::Shape &leaf) {
  if (!IsPlainArray(leaf)) {
    // ferry's parser accepts a token, and refuses any other such leaf with an error that says why.
    const std::string text = leaf.ToString(/*print_layout=*/true);
    return Make<ShapePtr>(ferry_shape_parse, text.data(), text.size());
  }
  const auto rank = static_cast<int32_t>(leaf.dimensions().size());
  ferry_array_options options = {};
  options.struct_size = sizeof options;
  for (int32_t axis = 0; axis < rank; axis++) {
    options.dynamic_axes |= uint64_t{leaf.is_dynamic_dimension(axis)} << axis;
  }
  if (leaf.has_layout()) {
    options.minor_to_major = leaf.layout().minor_to_major().data();
    options.element_bits = leaf.layout().element_size_in_bits();
    options.memory_space = leaf.layout().memory_space();
  }
  return Make<ShapePtr>(ferry_shape_create_array, static_cast<ferry_type>(leaf.element_type()),
                        rank, leaf.dimensions().data(), &options);
}

bool NestAlike(const xla::Shape &a, const xla::Shape &b) {
  if (!a.IsTuple() || !b.IsTuple()) {
    return a.IsTuple() == b.IsTuple();
  }
  return std::equal(a.tuple_shapes().begin(), a.tuple_shapes().end(), b.tuple_shapes().begin(),
                    b.tuple_shapes().end(), NestAlike);
}

} // namespace

absl::StatusOr<ShapePtr> ToFerry(const xla::Shape &shape) {
  if (!shape.IsTuple()) {
    return LeafToFerry(shape);
  }
  std::vector<ShapePtr> children;
  children.reserve(shape.tuple_shapes().size());
  for (const xla::Shape &child : shape.tuple_shapes()) {
    FERRY_ASSIGN_OR_RETURN(children.emplace_back(), ToFerry(child));
  }
  return TupleOf(children);
}

xla::Shape ToXla(const ferry_shape *shape) {
  xla::Shape result;
  result.set_element_type(static_cast<xla::PrimitiveType>(ferry_shape_type(shape)));
  for (size_t i = 0; i < ferry_shape_child_count(shape); i++) {
    *result.add_tuple_shapes() = ToXla(ferry_shape_child(shape, i));
  }
  if (!result.IsArray()) {
    return result;
  }
  const int32_t rank = ferry_shape_rank(shape);
  for (int32_t axis = 0; axis < rank; axis++) {
    result.add_dimensions(ferry_shape_dims(shape)[axis]);
    result.set_dynamic_dimension(axis, (ferry_shape_dynamic_axes(shape) >> axis & 1) != 0);
  }
  *result.mutable_layout() =
      LayoutWith(absl::MakeConstSpan(ferry_shape_minor_to_major(shape), rank),
                 ferry_shape_element_bits(shape), ferry_shape_memory_space(shape));
  return result;
}

absl::StatusOr<ShapePtr> TupleOf(const std::vector<ShapePtr> &children) {
  std::vector<const ferry_shape *> pointers;
  pointers.reserve(children.size());
  for (const ShapePtr &child : children) {
    pointers.push_back(child.get());
  }
  return Make<ShapePtr>(ferry_shape_create_tuple, pointers.data(), pointers.size());
}

absl::StatusOr<ShapePtr> ShapeOfBytes(int64_t count) {
  return Make<ShapePtr>(ferry_shape_create_array, FERRY_TYPE_U8, 1, &count, nullptr);
}

absl::Status CheckSameNesting(const xla::Shape &shape, const xla::Shape &device_shape) {
  return NestAlike(shape, device_shape) ? absl::OkStatus()
                                        : Mismatch(shape, device_shape, "their tuples differ");
}

absl::Status Mismatch(const xla::Shape &shape, const xla::Shape &device_shape,
                      absl::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat(shape.ToString(),
                                                 " does not match the device buffer's ",
                                                 device_shape.ToString(), ": ", cause));
}

absl::StatusOr<BufferPtr> Wrap(ferry_device *device, const xla::ShapedBuffer &buffer,
                               const xla::Shape &shape, Tables tables) {
  if (buffer.physical_device_ordinal() != ferry_device_ordinal(device)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the buffer is on device ", buffer.physical_device_ordinal(),
                     ", but the stream is on device ", ferry_device_ordinal(device)));
  }
  FERRY_ASSIGN_OR_RETURN(const ShapePtr converted, ToFerry(shape));
  std::vector<ferry_region> leaf_regions;
  std::vector<ferry_region> table_regions;
  leaf_regions.reserve(ferry_shape_leaf_count(converted.get()));
  xla::ShapeUtil::ForEachSubshape(shape, [&](const xla::Shape &node, const xla::ShapeIndex &index) {
    (node.IsTuple() ? table_regions : leaf_regions).push_back(RegionOf(buffer.buffer(index)));
  });

  ferry_wrap_options options = {};
  options.struct_size = sizeof options;
  if (tables == Tables::kInclude) {
    options.tables = table_regions.data();
    options.table_count = table_regions.size();
  }
  return Make<BufferPtr>(ferry_buffer_wrap, device, converted.get(), leaf_regions.data(),
                         leaf_regions.size(), &options);
}

} // namespace ferry::internal
