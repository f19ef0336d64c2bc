#include "shape/build.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/sized.h"

_Static_assert(SIZE_MAX > INT64_MAX, "a size_t must hold any byte size, and one past the limit");
_Static_assert(FERRY_MAX_RANK <= 64, "a set of axes is a uint64_t");

ferry_error *fy_too_deep(void) {
  return fy_error(FERRY_INVALID_ARGUMENT, "the tuple depth is above the limit of %d",
                  FERRY_MAX_TUPLE_DEPTH);
}

ferry_error *fy_too_many_leaves(void) {
  return fy_error(FERRY_INVALID_ARGUMENT,
                  "the number of leaves, empty tuples included, is above the limit of %d",
                  FERRY_MAX_LEAVES);
}

ferry_error *fy_too_many_tuples(void) {
  return fy_error(FERRY_INVALID_ARGUMENT, "the number of tuples is above the limit of %d",
                  FERRY_MAX_TUPLES);
}

static ferry_error *check_footprint(const ferry_shape *shape) {
  if (shape->footprint_bytes > INT64_MAX) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the byte size of %s is above the limit of %" PRId64,
                    fy_shape_brief(shape).text, INT64_MAX);
  }
  return NULL;
}

static uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
  return hash ^ (hash >> 32);
}

static ferry_error *check_type(ferry_type type, int32_t rank, const ferry_array_options *options) {
  if (ferry_type_name(type) == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%d is not an element type", (int)type);
  }
  if (type == FERRY_TYPE_TUPLE) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "tuple is not an element type; use ferry_shape_create_tuple");
  }
  if (type == FERRY_TYPE_TOKEN &&
      (rank != 0 || options->element_bits != 0 || options->memory_space != 0)) {
    return fy_error(FERRY_INVALID_ARGUMENT, "a token has no dimensions and no layout");
  }
  return NULL;
}

static ferry_error *check_rank(int32_t rank, uint64_t dynamic_axes) {
  if (rank < 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the rank is negative: %d", rank);
  }
  if (rank > FERRY_MAX_RANK) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the rank, %d, is above the limit of %d", rank,
                    FERRY_MAX_RANK);
  }
  if (rank < 64 && dynamic_axes >> rank != 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "axis %d is marked dynamic, but the rank is %d",
                    63 - __builtin_clzll(dynamic_axes), rank);
  }
  return NULL;
}

static ferry_error *check_dims(int32_t rank, const int64_t *dims, uint64_t dynamic_axes) {
  for (int32_t axis = 0; axis < rank; axis++) {
    if (dims[axis] < 0) {
      return fy_error(FERRY_INVALID_ARGUMENT, "dimension %d is negative: %" PRId64, axis,
                      dims[axis]);
    }
    if ((dynamic_axes >> axis & 1) && dims[axis] > FERRY_MAX_DYNAMIC_BOUND) {
      return fy_error(FERRY_INVALID_ARGUMENT,
                      "the dynamic bound of dimension %d, %" PRId64 ", is above the limit of %d",
                      axis, dims[axis], FERRY_MAX_DYNAMIC_BOUND);
    }
  }
  return NULL;
}

static ferry_error *check_layout(int32_t rank, const ferry_array_options *options) {
  uint64_t seen = 0;
  for (int32_t i = 0; options->minor_to_major != NULL && i < rank; i++) {
    int64_t axis = options->minor_to_major[i];
    if (axis < 0 || axis >= rank) {
      return fy_error(FERRY_INVALID_ARGUMENT,
                      "the layout names axis %" PRId64 ", but the rank is %d", axis, rank);
    }
    if (seen >> axis & 1) {
      return fy_error(FERRY_INVALID_ARGUMENT, "the layout names axis %" PRId64 " twice", axis);
    }
    seen |= UINT64_C(1) << axis;
  }
  if (options->element_bits < 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the element size is negative: E(%" PRId64 ")",
                    options->element_bits);
  }
  if (options->memory_space < 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the memory space is negative: S(%" PRId64 ")",
                    options->memory_space);
  }
  return NULL;
}

// The result saturates at SIZE_MAX.
static size_t bytes_for(size_t count, int64_t bits_each) {
  __extension__ typedef unsigned __int128 wide;
  wide bytes = ((wide)count * (wide)bits_each + 7) / 8;
  return bytes > SIZE_MAX ? SIZE_MAX : (size_t)bytes;
}

static void measure_leaf(ferry_shape *leaf) {
  leaf->type_bits = ferry_type_bits(leaf->type);
  leaf->host_element_bytes = (leaf->type_bits + 7) / 8;

  // A product that saturates still comes to zero if a later dimension is zero.
  size_t count = leaf->type == FERRY_TYPE_TOKEN ? 0 : 1;
  for (int32_t axis = 0; axis < leaf->rank; axis++) {
    count = fy_saturating_multiply(count, (size_t)leaf->dims[axis]);
  }
  size_t host_bytes = fy_saturating_multiply(count, (size_t)leaf->host_element_bytes);

  leaf->element_count = count;
  leaf->packed_bytes = leaf->total_packed_bytes = bytes_for(count, leaf->type_bits);
  leaf->data_bytes = leaf->element_bits ? bytes_for(count, leaf->element_bits) : host_bytes;
  leaf->footprint_bytes =
      fy_saturating_add(fy_max(host_bytes, leaf->data_bytes), fy_stored_size_bytes(leaf));
}

static void summarize_leaf(ferry_shape *leaf) {
  uint64_t hash = mix(mix(0, leaf->type), leaf->dynamic_axes);
  leaf->is_row_major = true;
  for (int32_t i = 0; i < leaf->rank; i++) {
    hash = mix(mix(hash, (uint64_t)leaf->dims[i]), (uint64_t)leaf->minor_to_major[i]);
    leaf->is_row_major &= leaf->minor_to_major[i] == leaf->rank - 1 - i;
  }
  leaf->hash = mix(mix(hash, (uint64_t)leaf->element_bits), (uint64_t)leaf->memory_space);

  leaf->leaf_count = leaf->tip_count = 1;
  leaf->dim_count = (size_t)leaf->rank;
  leaf->dynamic_leaf_count = leaf->dynamic_axes != 0;
  leaf->has_odd_element_bits = leaf->element_bits != 0 && leaf->element_bits != leaf->type_bits;
  leaf->is_plain = leaf->dynamic_axes == 0 && leaf->is_row_major && leaf->type_bits % 8 == 0 &&
                   !leaf->has_odd_element_bits;
  leaf->is_device_form =
      leaf->element_bits == fy_device_element_bits(leaf) && leaf->memory_space == 0;
  leaf->is_compact = leaf->is_row_major && leaf->element_bits == 0 && leaf->memory_space == 0;
}

// Allocates a node with `list_bytes` after it for its lists. Null when memory runs out.
static ferry_shape *allocate_node(ferry_type type, size_t list_bytes) {
  ferry_shape *node = malloc(sizeof *node + list_bytes);
  if (node != NULL) {
    const void *lists = node + 1;
    *node = (ferry_shape){.type = type,
                          .dims = lists,
                          .minor_to_major = lists,
                          .children = lists,
                          .references = 1,
                          .self = node};
  }
  return node;
}

// Hands out `node`, or frees it if `error` is set.
static ferry_error *deliver(ferry_error *error, ferry_shape *node, ferry_shape **out_shape) {
  if (error != NULL) {
    free(node);
    return error;
  }
  *out_shape = node;
  return NULL;
}

ferry_error *fy_leaf_create(ferry_type type, int32_t rank, const int64_t *dims,
                            const ferry_array_options *options, ferry_shape **out_shape) {
  FY_TRY(check_type(type, rank, options));
  FY_TRY(check_rank(rank, options->dynamic_axes));
  FY_TRY(check_dims(rank, dims, options->dynamic_axes));
  FY_TRY(check_layout(rank, options));

  ferry_shape *leaf = allocate_node(type, 2 * (size_t)rank * sizeof(int64_t));
  if (leaf == NULL) {
    return fy_out_of_memory();
  }
  int64_t *own_dims = (int64_t *)(leaf + 1);
  int64_t *own_order = own_dims + rank;
  for (int32_t i = 0; i < rank; i++) {
    own_dims[i] = dims[i];
    own_order[i] = options->minor_to_major ? options->minor_to_major[i] : rank - 1 - i;
  }
  leaf->rank = rank;
  leaf->minor_to_major = own_order;
  leaf->dynamic_axes = options->dynamic_axes;
  leaf->element_bits = options->element_bits;
  leaf->memory_space = options->memory_space;
  atomic_init(&leaf->leaves, &leaf->self);
  measure_leaf(leaf);
  summarize_leaf(leaf);
  return deliver(check_footprint(leaf), leaf, out_shape);
}

// The counts cannot wrap: each child is within the limits, and so is the number of children.
static void add_child(ferry_shape *tuple, const ferry_shape *child) {
  tuple->leaf_count += child->leaf_count;
  tuple->tuple_count += child->tuple_count;
  tuple->tip_count += child->tip_count;
  tuple->dim_count += child->dim_count;
  tuple->dynamic_leaf_count += child->dynamic_leaf_count;
  tuple->total_packed_bytes =
      fy_saturating_add(tuple->total_packed_bytes, child->total_packed_bytes);
  tuple->footprint_bytes = fy_saturating_add(tuple->footprint_bytes, child->footprint_bytes);
  tuple->depth = child->depth < tuple->depth ? tuple->depth : child->depth + 1;
  tuple->has_odd_element_bits |= child->has_odd_element_bits;
  tuple->is_plain &= child->is_plain;
  tuple->is_device_form &= child->is_device_form;
  tuple->is_compact &= child->is_compact;
  tuple->hash = mix(tuple->hash, child->hash);
}

// Counting empty tuples as leaves bounds the size of the tree. Otherwise pairing a shared subtree
// with itself 256 times would make one that no walk could finish. Tuples are limited too, because
// chains of them could outnumber the leaves hundreds of times, and each needs an index table.
static ferry_error *check_tuple(const ferry_shape *tuple) {
  if (tuple->depth > FERRY_MAX_TUPLE_DEPTH) {
    return fy_too_deep();
  }
  if (tuple->tip_count > FERRY_MAX_LEAVES) {
    return fy_too_many_leaves();
  }
  return tuple->tuple_count > FERRY_MAX_TUPLES ? fy_too_many_tuples() : check_footprint(tuple);
}

ferry_error *fy_tuple_create(const ferry_shape *const *children, size_t count,
                             ferry_shape **out_shape) {
  ferry_shape *tuple = allocate_node(FERRY_TYPE_TUPLE, count * sizeof *children);
  if (tuple == NULL) {
    return fy_out_of_memory();
  }
  tuple->child_count = count;
  tuple->tuple_count = 1;
  tuple->tip_count = count == 0;
  tuple->depth = 1;
  tuple->is_row_major = tuple->is_plain = tuple->is_device_form = tuple->is_compact = true;
  tuple->hash = mix(mix(0, FERRY_TYPE_TUPLE), count);

  const ferry_shape **own_children = (const ferry_shape **)(tuple + 1);
  for (size_t i = 0; i < count; i++) {
    own_children[i] = children[i];
    add_child(tuple, children[i]);
  }
  atomic_init(&tuple->leaves, tuple->depth == 1 ? own_children : NULL);
  return deliver(check_tuple(tuple), tuple, out_shape);
}

ferry_error *ferry_shape_create_array(ferry_type type, int32_t rank, const int64_t *dims,
                                      const ferry_array_options *options, ferry_shape **out_shape) {
  FY_REQUIRE(out_shape);
  if (rank > 0) {
    FY_REQUIRE(dims);
  }
  ferry_array_options known;
  FY_TRY(fy_sized_read("ferry_array_options", &known, sizeof known, options));
  ferry_error *error = fy_leaf_create(type, rank, dims, &known, out_shape);
  return error ? fy_error_wrap(error, "%s", __func__) : NULL;
}

static ferry_error *check_children(const ferry_shape *const *children, size_t count) {
  if (count > FERRY_MAX_LEAVES) {
    return fy_too_many_leaves();
  }
  for (size_t i = 0; i < count; i++) {
    if (children[i] == NULL) {
      return fy_error(FERRY_INVALID_ARGUMENT, "child %zu is null", i);
    }
  }
  return NULL;
}

ferry_error *ferry_shape_create_tuple(const ferry_shape *const *children, size_t count,
                                      ferry_shape **out_shape) {
  FY_REQUIRE(out_shape);
  if (count > 0) {
    FY_REQUIRE(children);
  }
  ferry_error *error = check_children(children, count);
  if (error == NULL) {
    error = fy_tuple_create(children, count, out_shape);
  }
  if (error != NULL) {
    return fy_error_wrap(error, "%s", __func__);
  }
  for (size_t i = 0; i < count; i++) {
    ferry_shape_retain(children[i]);
  }
  return NULL;
}
