#include "callback/invocation.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "manager/device.h"
#include "value/check.h"

static void *carve(char **next, size_t count, size_t item_bytes) {
  void *items = *next;
  *next += count * item_bytes;
  return items;
}

static void lay_out_slots(fy_invocation *self) {
  int64_t *numbers = self->live;
  const ferry_call *call = &self->call;
  for (size_t i = 0; i < self->slot_count; i++) {
    const ferry_shape *leaf = i < call->operand_count
                                  ? fy_leaves_of(call->operand_shape)[i]
                                  : fy_leaves_of(call->result_shape)[i - call->operand_count];
    bool is_packed = fy_leaf_is_packed(leaf);
    bool is_kernels = self->signature->kind == FERRY_CALL_DEVICE;
    self->slots[i] = (fy_slot){.leaf = leaf,
                               .view = &self->views[i],
                               .live = numbers,
                               .strides = numbers + self->dim_count,
                               .stays_packed = is_packed && is_kernels};
    self->views[i] = (ferry_view){.type = (int32_t)leaf->type, .rank = leaf->rank, .dims = numbers};
    self->least_bytes[i] = leaf->packed_bytes;
    self->has_packed_leaves |= is_packed && !is_kernels;
    fy_slot_resize(&self->slots[i], leaf->dims);
    numbers += leaf->rank;
  }
}

fy_invocation *fy_invocation_create(fy_signature *signature) {
  const ferry_shape *operands = signature->operand_shape;
  const ferry_shape *results = signature->result_shape;
  size_t count = operands->leaf_count + results->leaf_count;
  size_t dim_count = operands->dim_count + results->dim_count;
  size_t table_size = 2 * operands->leaf_count + 1;
  size_t slot_bytes =
      sizeof(fy_slot) + sizeof(ferry_view) + sizeof(ferry_region) + sizeof(size_t) + sizeof(void *);
  fy_invocation *self = malloc(sizeof *self + count * slot_bytes + table_size * sizeof(fy_slot *) +
                               3 * dim_count * sizeof(int64_t));
  if (self == NULL) {
    return NULL;
  }
  *self = (fy_invocation){.signature = fy_signature_retain(signature),
                          .is_plain = operands->is_plain && results->is_plain,
                          .slot_count = count,
                          .dim_count = dim_count,
                          .alias_table_size = table_size};
  char *next = (char *)(self + 1);
  self->views = carve(&next, count, sizeof(ferry_view));
  self->least_bytes = carve(&next, count, sizeof(size_t));
  self->staged = carve(&next, count, sizeof(ferry_region));
  self->slots = carve(&next, count, sizeof(fy_slot));
  self->live = carve(&next, 2 * dim_count, sizeof(int64_t));
  self->plain_data = carve(&next, count, sizeof(void *));
  self->plain_dims = carve(&next, dim_count, sizeof(int64_t));
  self->alias_table = carve(&next, table_size, sizeof(fy_slot *));
  self->call = (ferry_call){.operands = self->views,
                            .operand_count = operands->leaf_count,
                            .results = self->views + operands->leaf_count,
                            .result_count = results->leaf_count,
                            .operand_shape = operands,
                            .result_shape = results,
                            .constants = signature->constants,
                            .constant_count = signature->constant_count};
  lay_out_slots(self);
  return self;
}

void fy_invocation_destroy(fy_invocation *invocation) {
  if (invocation == NULL) {
    return;
  }
  for (size_t i = 0; i < invocation->slot_count; i++) {
    free(invocation->slots[i].conversion);
  }
  fy_signature_release(invocation->signature);
  free(invocation);
}

static ferry_error *place_side(fy_slot *slots, const char *role, const ferry_shape *shape,
                               const ferry_region *regions, size_t count) {
  ferry_error *error = fy_check_regions(shape, regions, count);
  if (error != NULL) {
    return fy_error_wrap(error, "the %s", role);
  }
  for (size_t i = 0; i < count; i++) {
    fy_slot *slot = &slots[i];
    slot->view->data = regions[i].data;
    if (fy_leaf_is_dynamic(slot->leaf)) {
      slot->is_padded = regions[i].padded_sizes != NULL;
      slot->sizes = fy_region_sizes(slot->leaf, &regions[i]);
    }
  }
  return NULL;
}

ferry_error *fy_invocation_check_and_place(fy_invocation *invocation, const ferry_region *operands,
                                           size_t operand_count, const ferry_region *results,
                                           size_t result_count) {
  const ferry_call *call = &invocation->call;
  FY_TRY(place_side(invocation->slots, "operands", call->operand_shape, operands, operand_count));
  return place_side(fy_invocation_results(invocation), "results", call->result_shape, results,
                    result_count);
}

// The entry of the operand that is the same array as `slot`, or else a free one.
static fy_slot **find_entry(const fy_invocation *self, const fy_slot *slot) {
  size_t index = ((uintptr_t)slot->view->data * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
  for (;; index++) {
    fy_slot **entry = &self->alias_table[index % self->alias_table_size];
    if (*entry == NULL ||
        ((*entry)->view->data == slot->view->data && (*entry)->is_padded == slot->is_padded &&
         fy_shape_same_elements((*entry)->leaf, slot->leaf))) {
      return entry;
    }
  }
}

void fy_invocation_find_aliases(fy_invocation *invocation) {
  memset(invocation->alias_table, 0, invocation->alias_table_size * sizeof(fy_slot *));
  for (size_t i = 0; i < invocation->slot_count; i++) {
    fy_slot *slot = &invocation->slots[i];
    if (slot->leaf->packed_bytes == 0) {
      continue;
    }
    fy_slot **entry = find_entry(invocation, slot);
    if (i < invocation->call.operand_count) {
      *entry = slot;
    } else {
      slot->alias = *entry;
    }
  }
}

static ferry_error *read_sizes(fy_invocation *self) {
  for (size_t i = 0; i < self->slot_count; i++) {
    fy_slot *slot = &self->slots[i];
    if (!fy_leaf_is_dynamic(slot->leaf)) {
      continue;
    }
    bool is_operand = i < self->call.operand_count;
    ferry_error *error =
        is_operand ? fy_leaf_decode_sizes(slot->leaf, i, slot->sizes, slot->live) : NULL;
    if (error != NULL) {
      return fy_error_wrap(error, "the operands");
    }
    fy_slot_resize(slot, is_operand ? slot->live : slot->leaf->dims);
  }
  return NULL;
}

// Points the views of sub-byte leaves into one allocation, for the caller to free.
static ferry_error *unpack(fy_invocation *self, char **out_memory) {
  size_t bytes = 1 + fy_offsets_of(self->call.operand_shape)->unpacked_bytes +
                 fy_offsets_of(self->call.result_shape)->unpacked_bytes;
  char *next = *out_memory = malloc(bytes);
  if (next == NULL) {
    return fy_out_of_memory();
  }
  fy_invocation_find_aliases(self);
  for (size_t i = 0; i < self->slot_count; i++) {
    fy_slot *slot = &self->slots[i];
    if (!fy_leaf_is_packed(slot->leaf)) {
      continue;
    }
    slot->packed = slot->view->data;
    slot->view->data =
        slot->alias ? slot->alias->view->data : carve(&next, slot->leaf->element_count, 1);
    if (i < self->call.operand_count) {
      fy_slot_unpack(slot, self->call.device->manager->msb_first);
    }
  }
  return NULL;
}

static void encode_results(fy_invocation *self) {
  bool is_host_callback = self->signature->kind != FERRY_CALL_DEVICE;
  fy_slot *results = fy_invocation_results(self);
  for (fy_slot *slot = results; slot < results + self->call.result_count; slot++) {
    if (is_host_callback) {
      fy_slot_zero_gaps(slot);
    }
    if (is_host_callback && fy_leaf_is_packed(slot->leaf)) {
      fy_slot_pack(slot, self->call.device->manager->msb_first);
      slot->view->data = slot->packed;
    }
    if (fy_leaf_is_dynamic(slot->leaf)) {
      fy_leaf_encode_sizes(slot->leaf, slot->live, slot->sizes);
    }
  }
}

static ferry_error *take_plain_sizes(fy_invocation *self) {
  const int64_t *dims = self->plain_dims + self->call.operand_shape->dim_count;
  for (size_t i = 0; i < self->call.result_count; dims += self->call.results[i++].rank) {
    FY_TRY(ferry_call_resize_result(&self->call, i, dims));
  }
  return NULL;
}

static ferry_error *call_plain(fy_invocation *self, ferry_plain_fn *function) {
  const ferry_view *views = self->views;
  void **data = self->plain_data;
  for (size_t i = 0, count = self->slot_count; i < count; i++) {
    data[i] = views[i].data;
  }
  memcpy(self->plain_dims, self->live, self->dim_count * sizeof(int64_t));
  int32_t code =
      function(self->plain_data, self->plain_data + self->call.operand_count, self->plain_dims);
  if (code != FERRY_OK) {
    bool is_known = code > FERRY_OK && code <= FERRY_UNAUTHENTICATED;
    return fy_error(is_known ? (ferry_code)code : FERRY_UNKNOWN, "it returned %d", code);
  }
  return self->call.result_shape->dynamic_leaf_count > 0 ? take_plain_sizes(self) : NULL;
}

static inline ferry_error *call_function(fy_invocation *self, const ferry_function *function) {
  const ferry_function_options *options = &function->options;
  if (options->plain_callback != NULL) {
    return call_plain(self, options->plain_callback);
  }
  return (options->callback ? options->callback : options->kernel)(options->context, &self->call);
}

__attribute__((noinline)) static ferry_error *run_converting(fy_invocation *self,
                                                             const ferry_function *function) {
  FY_TRY(read_sizes(self));
  char *unpacked = NULL;
  FY_TRY(self->has_packed_leaves ? unpack(self, &unpacked) : NULL);
  ferry_error *error = call_function(self, function);
  if (error == NULL) {
    encode_results(self);
  }
  free(unpacked);
  return error;
}

ferry_error *fy_invocation_run(fy_invocation *invocation, const ferry_function *function) {
  return invocation->is_plain ? call_function(invocation, function)
                              : run_converting(invocation, function);
}
