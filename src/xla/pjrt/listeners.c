#include "xla/pjrt/listeners.h"

#include <stdlib.h>

static ferry_error *keep_infeeds(fy_listeners *listeners, ferry_infeed *const *feeds,
                                 size_t count) {
  listeners->infeeds = calloc(count, sizeof *listeners->infeeds);
  if (listeners->infeeds == NULL) {
    return fy_out_of_memory();
  }
  for (size_t i = 0; i < count; i++) {
    if (feeds == NULL || feeds[i] == NULL) {
      return fy_error(FERRY_INVALID_ARGUMENT, "infeeds[%zu] is null", i);
    }
    listeners->infeeds[listeners->infeed_count++] = ferry_infeed_retain(feeds[i]);
  }
  return NULL;
}

static ferry_error *keep_outfeeds(fy_listeners *listeners, ferry_outfeed *const *feeds,
                                  size_t count) {
  listeners->outfeeds = calloc(count, sizeof *listeners->outfeeds);
  if (listeners->outfeeds == NULL) {
    return fy_out_of_memory();
  }
  for (size_t i = 0; i < count; i++) {
    if (feeds == NULL || feeds[i] == NULL) {
      return fy_error(FERRY_INVALID_ARGUMENT, "outfeeds[%zu] is null", i);
    }
    listeners->outfeeds[listeners->outfeed_count++] = ferry_outfeed_retain(feeds[i]);
  }
  return NULL;
}

ferry_error *fy_listeners_init(fy_listeners *listeners, const ferry_pjrt_execute_options *options) {
  listeners->closes_on_success = options->close_on_success != 0;
  listeners->done = options->done;
  listeners->context = options->context;
  FY_TRY(options->infeed_count > 0
             ? keep_infeeds(listeners, options->infeeds, options->infeed_count)
             : NULL);
  return options->outfeed_count > 0
             ? keep_outfeeds(listeners, options->outfeeds, options->outfeed_count)
             : NULL;
}

void fy_listeners_notify(fy_listeners *listeners, const ferry_error *error) {
  bool closes = error != NULL || listeners->closes_on_success;
  for (size_t i = 0; closes && i < listeners->infeed_count; i++) {
    ferry_infeed_close(listeners->infeeds[i], error);
  }
  for (size_t i = 0; closes && i < listeners->outfeed_count; i++) {
    ferry_outfeed_close(listeners->outfeeds[i], error);
  }
  ferry_completion_fn *done = listeners->done;
  void *context = listeners->context;
  fy_listeners_drop(listeners);
  if (done != NULL) {
    done(context, error);
  }
}

void fy_listeners_drop(fy_listeners *listeners) {
  for (size_t i = 0; i < listeners->infeed_count; i++) {
    ferry_infeed_release(listeners->infeeds[i]);
  }
  for (size_t i = 0; i < listeners->outfeed_count; i++) {
    ferry_outfeed_release(listeners->outfeeds[i]);
  }
  free(listeners->infeeds);
  free(listeners->outfeeds);
  *listeners = (fy_listeners){0};
}
