// Making and destroying channels.
#include "channel/channel.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "value/check.h"

enum {
  DEFAULT_CAPACITY_ROUNDS = 64,
  MAX_CAPACITY_ROUNDS = 1 << 20,
};

static int compare_ids(const void *left, const void *right) {
  const fy_channel *a = left;
  const fy_channel *b = right;
  return (a->id > b->id) - (a->id < b->id);
}

static ferry_error *lay_out(ferry_channels *self, fy_channel_list *which, const ferry_shape *shape,
                            const int64_t *ids, size_t first_index) {
  if (ids == NULL && shape->leaf_count > 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the %s IDs are null", which->role);
  }
  which->channels = calloc(fy_max(shape->leaf_count, 1), sizeof *which->channels);
  if (which->channels == NULL) {
    return fy_out_of_memory();
  }
  which->count = shape->leaf_count;
  for (size_t i = 0; i < which->count; i++) {
    const ferry_shape *leaf = fy_leaves_of(shape)[i];
    size_t bytes = leaf->data_bytes + fy_stored_size_bytes(leaf);
    which->channels[i] = (fy_channel){.id = ids[i],
                                      .index = first_index + i,
                                      .leaf = leaf,
                                      .offset = self->round_bytes,
                                      .bytes = bytes};
    self->round_bytes =
        fy_saturating_add(self->round_bytes, fy_align_up(bytes, alignof(max_align_t)));
  }
  qsort(which->channels, which->count, sizeof *which->channels, compare_ids);
  for (size_t i = 1; i < which->count; i++) {
    if (which->channels[i].id == which->channels[i - 1].id) {
      return fy_error(FERRY_INVALID_ARGUMENT, "two %ss have the channel %" PRId64, which->role,
                      which->channels[i].id);
    }
  }
  return NULL;
}

static ferry_error *prepare(ferry_channels *self, const ferry_channels_options *options) {
  FY_TRY(ferry_call_site_create(options->site, &self->site));
  const fy_invocation *invocation = self->site->invocation;
  const ferry_call *call = &invocation->call;
  invocation->signature->closed = &self->closed;
  if (invocation->signature->kind != FERRY_CALL_HOST) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the site's kind is not FERRY_CALL_HOST");
  }
  if (invocation->slot_count == 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "with no operand and no result there is no channel");
  }
  FY_TRY(lay_out(self, &self->operands, call->operand_shape, options->operand_ids, 0));
  FY_TRY(
      lay_out(self, &self->results, call->result_shape, options->result_ids, call->operand_count));
  self->regions = calloc(invocation->slot_count, sizeof *self->regions);
  return self->regions ? NULL : fy_out_of_memory();
}

ferry_error *ferry_channels_create(ferry_device *device, const ferry_channels_options *options,
                                   ferry_channels **out_channels) {
  FY_REQUIRE(device);
  FY_REQUIRE(options);
  FY_REQUIRE(out_channels);
  FY_TRY(fy_fork_check());
  ferry_channels_options known;
  FY_TRY(fy_sized_read("ferry_channels_options", &known, sizeof known, options));
  if (known.site == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "ferry_channels_options.site is null");
  }
  if (known.capacity_rounds > MAX_CAPACITY_ROUNDS) {
    return fy_error(FERRY_INVALID_ARGUMENT, "capacity_rounds is %" PRIu64 "; the limit is %d",
                    known.capacity_rounds, MAX_CAPACITY_ROUNDS);
  }
  size_t capacity = known.capacity_rounds ? known.capacity_rounds : DEFAULT_CAPACITY_ROUNDS;
  ferry_channels *self = calloc(1, sizeof *self + capacity * sizeof self->ring[0]);
  if (self == NULL) {
    return fy_out_of_memory();
  }
  self->device = device;
  self->capacity = capacity;
  self->operands.role = "operand";
  self->results.role = "result";
  atomic_fetch_add(&device->references, 1);
  ferry_error *error = prepare(self, &known);
  if (error != NULL) {
    ferry_channels_destroy(self);
    return fy_error_wrap(error, "making channels on %s", device->label);
  }
  *out_channels = self;
  return NULL;
}

void ferry_channels_destroy(ferry_channels *channels) {
  if (channels == NULL || fy_in_forked_child) {
    return;
  }
  ferry_channels_close(channels, NULL);
  for (size_t i = 0; i < channels->capacity; i++) {
    fy_round_free(channels->ring[i]);
  }
  ferry_error_destroy(atomic_load(&channels->closed.reason));
  ferry_call_site_destroy(channels->site);
  free(channels->operands.channels);
  free(channels->results.channels);
  free(channels->regions);
  atomic_fetch_sub(&channels->device->references, 1);
  free(channels);
}

// A compiler usually numbers a call's channels consecutively, which saves the search.
static fy_channel *find_by_id(const fy_channel_list *which, int64_t id) {
  uint64_t guess = which->count > 0 ? (uint64_t)id - (uint64_t)which->channels[0].id : 0;
  return guess < which->count && which->channels[guess].id == id
             ? &which->channels[guess]
             : bsearch(&(fy_channel){.id = id}, which->channels, which->count,
                       sizeof *which->channels, compare_ids);
}

ferry_error *fy_channel_find(const fy_channel_list *which, int64_t id, size_t total_bytes,
                             fy_channel **out_channel) {
  FY_TRY(fy_fork_check());
  fy_channel *found = find_by_id(which, id);
  if (found == NULL) {
    return fy_error(FERRY_NOT_FOUND, "no %s has that channel", which->role);
  }
  if (total_bytes != found->bytes) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the %s %s has %zu bytes, not %zu", which->role,
                    fy_shape_brief(found->leaf).text, found->bytes, total_bytes);
  }
  *out_channel = found;
  return NULL;
}
