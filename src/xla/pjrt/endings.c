#include "xla/pjrt/endings.h"

#include "base/signal.h"

typedef struct endings {
  const PJRT_Api *api;
  const fy_run *run;
  fy_mutex mutex;
  size_t pending; // The plugin has yet to return from this many callbacks.
  fy_signal changed;
} endings;

static void count_down(endings *self) {
  fy_lock(&self->mutex);
  self->pending--;
  fy_signal_notify(&self->changed); // The waiter may return once the mutex is unlocked.
  fy_unlock(&self->mutex);
}

static void note_end(PJRT_Error *reported, void *context) {
  endings *self = context;
  ferry_error *error = fy_plugin_error(self->api, reported);
  if (error != NULL) {
    fy_run_leave(self->run, error);
    ferry_error_destroy(error);
  }
  count_down(self);
}

static bool has_none_pending(void *context) {
  endings *self = context;
  fy_lock(&self->mutex);
  bool is_so = self->pending == 0;
  fy_unlock(&self->mutex);
  return is_so;
}

ferry_error *fy_endings_await(const PJRT_Api *api, const fy_run *run, PJRT_Event *const *events,
                              size_t count) {
  size_t watched = count > 1 && api->PJRT_Event_OnReady != NULL ? count : 0;
  endings self = {.api = api, .run = run, .pending = watched};
  ferry_error *error = NULL;
  for (size_t i = 0; i < watched; i++) {
    ferry_error *refusal = FY_PJRT_DO(api, PJRT_Event_OnReady, .event = events[i],
                                      .callback = note_end, .user_arg = &self);
    if (refusal != NULL) {
      count_down(&self);
      error = fy_error_first(error, fy_plugin_forgive_unimplemented(refusal));
    }
  }
  for (size_t i = 0; i < count; i++) {
    error = fy_error_first(error, fy_plugin_await(api, events[i]));
  }
  fy_signal_await(&self.changed, has_none_pending, &self);
  return error;
}
