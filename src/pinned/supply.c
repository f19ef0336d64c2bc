#include "pinned/supply.h"

#include "pinned/poison.h"

// Pauses count growths rather than time, so that the same calls always give the same result.
enum {
  FIRST_PAUSE = 8,
  LONGEST_PAUSE = 1024,
};

void fy_supply_forget_refusal(fy_supply *supply) {
  ferry_error_destroy(supply->refusal);
  supply->refusal = NULL;
  supply->pause = 0;
  supply->pause_left = 0;
}

static void note_refusal(fy_supply *supply, size_t bytes, ferry_error *error) {
  supply->refused_bytes = supply->refusal ? fy_min(supply->refused_bytes, bytes) : bytes;
  ferry_error_destroy(supply->refusal);
  supply->refusal = error;
  if (supply->pause_left == 0) {
    supply->pause =
        supply->pause ? (unsigned)fy_min(2 * supply->pause, LONGEST_PAUSE) : FIRST_PAUSE;
    supply->pause_left = supply->pause;
  }
}

static bool ask(fy_supply *supply, size_t bytes, void **out_data, void **out_token) {
  const fy_slab_source *source = &supply->options->source;
  ferry_error *error = source->allocate(source->context, bytes, out_data, out_token);
  if (error != NULL) {
    note_refusal(supply, bytes, error);
    return false;
  }
  if (bytes >= supply->refused_bytes) {
    fy_supply_forget_refusal(supply);
  }
  return true;
}

// A large request gets a slab of just its size, since small blocks carved from any excess would
// keep the slab from being given back. A growing size gets at least an eighth more than the last
// slab, or each small increase would need a new one.
static size_t preferred_bytes(const fy_supply *supply, size_t needed) {
  const fy_pool_options *options = supply->options;
  if (needed <= options->slab_bytes) {
    return options->slab_bytes;
  }
  size_t last = supply->last_large_bytes;
  size_t step_up = (last + last / 8) & ~(options->alignment - 1);
  return needed > last ? fy_max(needed, step_up) : needed;
}

ferry_error *fy_supply_get(fy_supply *supply, size_t needed, size_t most_bytes, bool can_do_without,
                           fy_slab **out_slab) {
  const fy_pool_options *options = supply->options;
  size_t hopeless_bytes = SIZE_MAX;
  if (supply->pause_left > 0) {
    supply->pause_left--;
    hopeless_bytes = supply->refused_bytes;
  }
  if (needed >= hopeless_bytes && needed <= options->slab_bytes && can_do_without) {
    return fy_error_share(supply->refusal);
  }

  void *data = NULL;
  void *token = NULL;
  size_t bytes = fy_min(preferred_bytes(supply, needed), most_bytes);
  if (bytes == needed || bytes >= hopeless_bytes || !ask(supply, bytes, &data, &token)) {
    bytes = needed;
    if (!ask(supply, bytes, &data, &token)) {
      return fy_error_share(supply->refusal);
    }
  }
  *out_slab = fy_slab_create(data, bytes, token);
  if (*out_slab == NULL) {
    options->source.free(options->source.context, data, bytes, token);
    return fy_out_of_memory();
  }
  fy_poison(options, data, bytes);
  if (bytes > options->slab_bytes) {
    supply->last_large_bytes = bytes;
  }
  return NULL;
}

void fy_supply_give_back(fy_supply *supply, fy_slab *slabs) {
  const fy_slab_source *source = &supply->options->source;
  while (slabs != NULL) {
    fy_slab *slab = slabs;
    slabs = slab->next;
    fy_unpoison(supply->options, slab->range.data, slab->range.bytes);
    source->free(source->context, slab->range.data, slab->range.bytes, slab->token);
    fy_slab_destroy(slab);
  }
}
