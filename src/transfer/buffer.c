// Making and releasing device buffers.
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "transfer/tree.h"

static int32_t pointer_bytes(const ferry_device *device) {
  return ferry_platform_pointer_bytes(device->driver->platform);
}

static size_t region_count(const ferry_buffer *buffer) {
  const ferry_shape *shape = buffer->tree.value.shape;
  return shape->leaf_count + (buffer->tree.tables ? shape->tuple_count : 0);
}

// A buffer with zeroed regions, or null when memory runs out.
static ferry_buffer *create_buffer(ferry_device *device, const ferry_shape *shape,
                                   bool has_tables) {
  size_t table_count = has_tables ? shape->tuple_count : 0;
  ferry_buffer *buffer =
      calloc(1, sizeof *buffer + (shape->leaf_count + table_count) * sizeof buffer->regions[0]);
  if (buffer == NULL) {
    return NULL;
  }
  buffer->tree = (fy_tree){
      .device = device,
      .value = {.shape = ferry_shape_retain(shape), .regions = buffer->regions},
      .tables = table_count > 0 ? buffer->regions + shape->leaf_count : NULL,
  };
  atomic_init(&buffer->references, 1);
  atomic_fetch_add(&device->references, 1);
  return buffer;
}

static ferry_error *size_table(void *context, size_t index, const ferry_shape *tuple) {
  ferry_buffer *buffer = context;
  buffer->regions[buffer->tree.value.shape->leaf_count + index].size_bytes =
      (size_t)ferry_shape_device_bytes(tuple, pointer_bytes(buffer->tree.device));
  return NULL;
}

static ferry_error *size_regions(ferry_buffer *buffer) {
  const ferry_shape *shape = buffer->tree.value.shape;
  const ferry_shape *const *leaves = fy_leaves_of(shape);
  for (size_t i = 0; i < shape->leaf_count; i++) {
    buffer->regions[i].size_bytes = leaves[i]->data_bytes + fy_stored_size_bytes(leaves[i]);
  }
  return fy_for_each_tuple(shape, size_table, buffer);
}

static ferry_error *allocate_from_cache(ferry_buffer *buffer) {
  size_t total_bytes = 0;
  for (size_t i = 0; i < region_count(buffer); i++) {
    total_bytes += fy_align_up(buffer->regions[i].size_bytes, FY_DEVICE_ALIGNMENT);
  }
  if (total_bytes == 0) {
    return NULL;
  }
  ferry_block *block;
  FY_TRY(fy_pool_acquire(buffer->tree.device->memory, total_bytes, FY_POOL_MAY_GROW, &block));
  buffer->block = block;
  buffer->tree.is_one_allocation = true;
  char *next = ferry_block_data(block);
  for (size_t i = 0; i < region_count(buffer); i++) {
    buffer->regions[i].data = buffer->regions[i].size_bytes > 0 ? next : NULL;
    next += fy_align_up(buffer->regions[i].size_bytes, FY_DEVICE_ALIGNMENT);
  }
  return NULL;
}

static ferry_error *allocate_from_allocator(ferry_buffer *buffer) {
  const ferry_allocator *allocator = &buffer->allocator;
  const ferry_shape *shape = buffer->tree.value.shape;
  for (size_t i = 0; i < region_count(buffer); i++) {
    ferry_region *region = &buffer->regions[i];
    if (region->size_bytes == 0) {
      continue;
    }
    int64_t memory_space = i < shape->leaf_count ? fy_leaves_of(shape)[i]->memory_space : 0;
    void *data = NULL;
    FY_TRY(allocator->allocate(allocator->context, ferry_device_ordinal(buffer->tree.device),
                               region->size_bytes, memory_space, &data));
    if (data == NULL) {
      return fy_error(FERRY_RESOURCE_EXHAUSTED, "the allocator gave null for %zu bytes",
                      region->size_bytes);
    }
    region->data = data;
  }
  return NULL;
}

ferry_error *ferry_buffer_allocate(ferry_device *device, const ferry_shape *shape,
                                   const ferry_allocator *allocator, ferry_buffer **out_buffer) {
  FY_REQUIRE(device);
  FY_REQUIRE(shape);
  FY_REQUIRE(out_buffer);
  FY_TRY(fy_fork_check());
  FY_TRY(fy_check_shape(shape));
  ferry_allocator known;
  FY_TRY(fy_allocator_read(allocator, &known));

  ferry_buffer *buffer = create_buffer(device, shape, true);
  if (buffer == NULL) {
    return fy_out_of_memory();
  }
  buffer->allocator = known;
  ferry_error *error = size_regions(buffer);
  if (error == NULL) {
    error = allocator ? allocate_from_allocator(buffer) : allocate_from_cache(buffer);
  }
  if (error != NULL) {
    ferry_buffer_release(buffer);
    return fy_error_wrap(error, "allocating %s on %s", fy_shape_brief(shape).text, device->label);
  }
  *out_buffer = buffer;
  return NULL;
}

typedef struct table_check {
  const ferry_region *tables;
  int32_t pointer_bytes;
} table_check;

static ferry_error *check_table(void *context, size_t index, const ferry_shape *tuple) {
  const table_check *check = context;
  const ferry_region *table = &check->tables[index];
  size_t needed = (size_t)ferry_shape_device_bytes(tuple, check->pointer_bytes);
  if (needed > 0 && (table->data == NULL || table->size_bytes < needed)) {
    return fy_error(FERRY_INVALID_ARGUMENT, "index table %zu, of %s, has %zu bytes but needs %zu",
                    index, fy_shape_brief(tuple).text, table->data ? table->size_bytes : 0, needed);
  }
  return NULL;
}

static ferry_error *check_tables(const ferry_device *device, const ferry_shape *shape,
                                 const ferry_wrap_options *options) {
  if (options->tables == NULL) {
    return NULL;
  }
  if (options->table_count != shape->tuple_count) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s has %zu tuples, but %zu index tables were given",
                    fy_shape_brief(shape).text, shape->tuple_count, options->table_count);
  }
  table_check check = {.tables = options->tables, .pointer_bytes = pointer_bytes(device)};
  return fy_for_each_tuple(shape, check_table, &check);
}

ferry_error *ferry_buffer_wrap(ferry_device *device, const ferry_shape *shape,
                               const ferry_region *leaves, size_t leaf_count,
                               const ferry_wrap_options *options, ferry_buffer **out_buffer) {
  FY_REQUIRE(device);
  FY_REQUIRE(shape);
  FY_REQUIRE(out_buffer);
  FY_TRY(fy_fork_check());
  ferry_wrap_options known;
  FY_TRY(fy_sized_read("ferry_wrap_options", &known, sizeof known, options));
  FY_TRY(fy_check_shape(shape));
  FY_TRY(fy_check_regions(shape, leaves, leaf_count));
  FY_TRY(check_tables(device, shape, &known));

  ferry_buffer *buffer = create_buffer(device, shape, known.tables != NULL);
  if (buffer == NULL) {
    return fy_out_of_memory();
  }
  for (size_t i = 0; i < leaf_count; i++) {
    buffer->regions[i] = leaves[i];
  }
  for (size_t i = 0; known.tables != NULL && i < known.table_count; i++) {
    buffer->regions[leaf_count + i] = known.tables[i];
  }
  buffer->release = known.release;
  buffer->release_context = known.release_context;
  *out_buffer = buffer;
  return NULL;
}

ferry_buffer *ferry_buffer_retain(ferry_buffer *buffer) {
  if (buffer != NULL) {
    atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
  }
  return buffer;
}

void ferry_buffer_release(ferry_buffer *buffer) {
  if (buffer == NULL || fy_in_forked_child || atomic_fetch_sub(&buffer->references, 1) != 1) {
    return;
  }
  ferry_device *device = buffer->tree.device;
  const ferry_allocator *allocator = &buffer->allocator;
  for (size_t i = 0; allocator->deallocate != NULL && i < region_count(buffer); i++) {
    if (buffer->regions[i].data != NULL) {
      allocator->deallocate(allocator->context, ferry_device_ordinal(device),
                            buffer->regions[i].data, buffer->regions[i].size_bytes);
    }
  }
  if (buffer->release != NULL) {
    buffer->release(buffer->release_context);
  }
  ferry_block_release(buffer->block);
  ferry_shape_release((ferry_shape *)buffer->tree.value.shape);
  free(buffer);
  atomic_fetch_sub(&device->references, 1);
}

void ferry_buffer_mark_exported(ferry_buffer *buffer) {
  ferry_block_mark_exported(buffer ? buffer->block : NULL);
}

ferry_device *ferry_buffer_device(const ferry_buffer *buffer) {
  return buffer->tree.device;
}

const ferry_shape *ferry_buffer_shape(const ferry_buffer *buffer) {
  return buffer->tree.value.shape;
}

const ferry_region *ferry_buffer_leaves(const ferry_buffer *buffer) {
  return buffer->tree.value.regions;
}

const ferry_region *ferry_buffer_tables(const ferry_buffer *buffer) {
  return buffer->tree.tables;
}
