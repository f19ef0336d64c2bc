// Sending, calling and receiving, round after round.
#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/sized.h"
#include "base/trace.h"
#include "callback/deferred.h"
#include "channel/channel.h"

void fy_round_free(fy_round *round) {
  if (round != NULL) {
    ferry_error_destroy(round->error);
    free(round);
  }
}

static ferry_error *close_reason(ferry_channels *self) {
  return atomic_load(&self->closed.reason);
}

static fy_round **place_of(ferry_channels *self, uint64_t round) {
  return &self->ring[round % self->capacity];
}

// Needs the mutex.
static bool can_open(ferry_channels *self) {
  return *place_of(self, self->opened) == NULL;
}

// Needs the mutex. The memory is zeroed, so that a result's unwritten bytes leak no old data.
static ferry_error *open_next(ferry_channels *self) {
  size_t bytes = fy_saturating_add(sizeof(fy_round), self->round_bytes);
  fy_round *round = bytes <= PTRDIFF_MAX ? calloc(1, bytes) : NULL;
  if (round == NULL) {
    return fy_out_of_memory();
  }
  round->missing = self->operands.count;
  round->references = self->results.count + 1;
  *place_of(self, self->opened++) = round;
  return NULL;
}

static void release_round(ferry_channels *self, uint64_t number) {
  fy_lock(&self->mutex);
  fy_round *round = *place_of(self, number);
  bool is_last = --round->references == 0;
  if (is_last) {
    *place_of(self, number) = NULL;
  }
  fy_unlock(&self->mutex);
  if (is_last) {
    fy_round_free(round);
    fy_signal_notify(&self->changed);
  }
}

// Passes a result of a round that has been called to its receiver, and releases the round.
static ferry_error *deliver(ferry_channels *self, const fy_claim *claimed) {
  const fy_round *round = *place_of(self, claimed->round);
  const ferry_receiver *receiver = &claimed->receiver;
  const char *next = round->values + claimed->channel->offset;
  ferry_error *error = fy_error_share(round->error);
  const fy_trace_hooks *trace = fy_trace_begin("ferry channel receive");
  for (size_t left = claimed->channel->bytes; error == NULL && left > 0;) {
    size_t bytes = receiver->granule_bytes ? fy_min(left, receiver->granule_bytes) : left;
    error = receiver->take_chunk(receiver->context, next, bytes);
    next += bytes;
    left -= bytes;
  }
  fy_trace_end(trace);
  release_round(self, claimed->round);
  return error;
}

// Takes `claimed` and `error`.
static void complete(fy_claim *claimed, ferry_error *error) {
  claimed->done(claimed->receiver.context, error);
  ferry_error_destroy(error);
  free(claimed);
}

// Needs the mutex. Removes the claims on rounds before `end`, and returns them as a list.
static fy_claim *take_claims(ferry_channels *self, uint64_t end) {
  fy_claim *taken = NULL;
  fy_claim **link = &taken;
  for (fy_channel *each = self->results.channels;
       each < self->results.channels + self->results.count; each++) {
    while (each->first_claim != NULL && each->first_claim->round < end) {
      *link = each->first_claim;
      link = &each->first_claim->next;
      each->first_claim = *link;
    }
  }
  *link = NULL;
  return taken;
}

void ferry_channels_close(ferry_channels *channels, const ferry_error *reason) {
  if (channels == NULL || fy_in_forked_child) {
    return;
  }
  ferry_error *error = reason ? fy_error_share(reason)
                              : ferry_error_create(FERRY_CANCELLED, "the channels are closed");
  fy_lock(&channels->mutex);
  fy_cancel_latch(&channels->closed, fy_error_share(error));
  fy_claim *claims = take_claims(channels, UINT64_MAX);
  fy_unlock(&channels->mutex);
  fy_signal_notify(&channels->changed);
  for (fy_claim *next; claims != NULL; claims = next) {
    next = claims->next;
    complete(claims, fy_error_share(error));
  }
  ferry_error_destroy(error);
}

static void point_regions(ferry_channels *self, const fy_channel_list *which, fy_round *round) {
  for (const fy_channel *each = which->channels; each < which->channels + which->count; each++) {
    self->regions[each->index] = (ferry_region){round->values + each->offset, each->bytes, NULL};
  }
}

// Returns the function's error.
static ferry_error *call_round(ferry_channels *self, fy_round *round) {
  point_regions(self, &self->operands, round);
  point_regions(self, &self->results, round);
  round->error = fy_call_site_run_on_host(self->site, self->device, self->regions,
                                          self->regions + self->operands.count);
  fy_lock(&self->mutex);
  uint64_t number = self->called++;
  fy_claim *claims = take_claims(self, self->called);
  fy_unlock(&self->mutex);
  fy_signal_notify(&self->changed);
  for (fy_claim *next; claims != NULL; claims = next) {
    next = claims->next;
    complete(claims, deliver(self, claims));
  }
  ferry_error *error = fy_error_share(round->error);
  release_round(self, number);
  return error;
}

// Needs the mutex. Gives the next round to call, or null.
static ferry_error *find_ready(ferry_channels *self, fy_round **out_round) {
  *out_round = NULL;
  if (close_reason(self) != NULL) {
    return NULL;
  }
  if (self->operands.count == 0 && self->opened < self->wanted && can_open(self)) {
    FY_TRY(open_next(self));
  }
  fy_round *round = self->called < self->opened ? *place_of(self, self->called) : NULL;
  *out_round = round != NULL && round->missing == 0 ? round : NULL;
  return NULL;
}

// Needs the mutex, and unlocks it. Returns the function's first error.
static ferry_error *call_ready_and_unlock(ferry_channels *self) {
  ferry_error *first = NULL;
  ferry_error *fatal = NULL;
  fy_round *round;
  while (!self->is_calling && (fatal = find_ready(self, &round)) == NULL && round != NULL) {
    self->is_calling = true;
    fy_unlock(&self->mutex);
    first = fy_error_first(first, call_round(self, round));
    fy_lock(&self->mutex);
    self->is_calling = false;
  }
  fy_unlock(&self->mutex);
  if (fatal != NULL) {
    ferry_channels_close(self, fatal); // Receivers are waiting for a round that cannot be opened.
    ferry_error_destroy(fatal);
  }
  return first;
}

// One send's or receive's wait. Its conditions keep the mutex locked when they return true.
typedef struct channel_wait {
  ferry_channels *channels;
  fy_channel *channel;
} channel_wait;

static bool keep_mutex_if(ferry_channels *self, bool condition) {
  if (condition || close_reason(self) != NULL) {
    return true;
  }
  fy_unlock(&self->mutex);
  return false;
}

static bool can_send(void *context) {
  const channel_wait *self = context;
  ferry_channels *channels = self->channels;
  fy_lock(&channels->mutex);
  return keep_mutex_if(channels, self->channel->cursor < channels->opened || can_open(channels));
}

// Needs the mutex. Takes space for a chunk, at `out_at` in `out_round`.
static ferry_error *admit_chunk(ferry_channels *self, fy_channel *operand, size_t bytes,
                                fy_round **out_round, size_t *out_at) {
  FY_TRY(fy_error_share(close_reason(self)));
  if (bytes > operand->bytes - operand->sent_bytes) {
    return fy_error(FERRY_INVALID_ARGUMENT,
                    "a chunk of %zu bytes overruns the operand %s, which lacks only %zu", bytes,
                    fy_shape_brief(operand->leaf).text, operand->bytes - operand->sent_bytes);
  }
  FY_TRY(operand->cursor == self->opened ? open_next(self) : NULL);
  fy_round *round = *out_round = *place_of(self, operand->cursor);
  *out_at = operand->offset + operand->sent_bytes;
  operand->sent_bytes += bytes;
  round->missing++;
  if (operand->sent_bytes == operand->bytes) {
    round->missing--;
    operand->cursor++;
    operand->sent_bytes = 0;
  }
  return NULL;
}

// The function must follow the device's deferred calls. Waiting for them before a call takes
// anything lets the call's own timeout and cancel end that wait, with no round lost.
static ferry_error *await_deferred(ferry_channels *self, fy_wait *wait) {
  wait->closed = &self->closed;
  return fy_deferred_await(self->device, wait);
}

static ferry_error *send_chunk(channel_wait *self, const void *chunk, size_t bytes, fy_wait *wait) {
  ferry_channels *channels = self->channels;
  FY_TRY(await_deferred(channels, wait));
  FY_TRY(fy_wait_for(wait, &channels->changed, can_send, self));
  fy_round *round = NULL;
  size_t at = 0;
  ferry_error *error = admit_chunk(channels, self->channel, bytes, &round, &at);
  fy_unlock(&channels->mutex);
  if (round == NULL) {
    return error;
  }
  if (bytes > 0) {
    fy_copy_bytes(round->values + at, chunk, bytes);
  }
  fy_lock(&channels->mutex);
  round->missing--;
  return call_ready_and_unlock(channels);
}

static ferry_error *explain(const ferry_channels *self, const char *doing, int64_t id,
                            ferry_error *error) {
  return error ? fy_error_wrap(error, "%s channel %" PRId64 " of \"%s\"", doing, id,
                               self->site->invocation->signature->name)
               : NULL;
}

ferry_error *ferry_channels_send(ferry_channels *channels, int64_t id, const void *chunk,
                                 size_t bytes, size_t total_bytes, int64_t timeout_ns,
                                 ferry_cancel *cancel) {
  FY_REQUIRE(channels);
  if (bytes > 0) {
    FY_REQUIRE(chunk);
  }
  FY_TRY(fy_timeout_check(timeout_ns));
  channel_wait self = {.channels = channels};
  ferry_error *error = fy_channel_find(&channels->operands, id, total_bytes, &self.channel);
  if (error == NULL) {
    const fy_trace_hooks *trace = fy_trace_begin("ferry channel send");
    fy_wait wait = fy_device_wait(channels->device, timeout_ns, cancel);
    error = send_chunk(&self, chunk, bytes, &wait);
    fy_trace_end(trace);
  }
  return explain(channels, "sending on", id, error);
}

static ferry_error *read_receiver(ferry_channels *self, int64_t id, const ferry_receiver *given,
                                  ferry_receiver *out_receiver, fy_channel **out_channel) {
  FY_TRY(fy_sized_read("ferry_receiver", out_receiver, sizeof *out_receiver, given));
  if (out_receiver->take_chunk == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the receiver, or its take_chunk, is null");
  }
  return fy_channel_find(&self->results, id, out_receiver->total_bytes, out_channel);
}

// With no operands, a round starts when a receiver asks for it. The function's error is dropped
// here, since each receiver of that round gets it.
static void call_for_receivers(ferry_channels *self, const fy_channel *waiting) {
  if (self->operands.count == 0) {
    fy_lock(&self->mutex);
    self->wanted = waiting ? fy_max(self->wanted, waiting->cursor + 1) : self->wanted;
    ferry_error_destroy(call_ready_and_unlock(self));
  }
}

static bool can_receive(void *context) {
  const channel_wait *self = context;
  ferry_channels *channels = self->channels;
  call_for_receivers(channels, self->channel);
  fy_lock(&channels->mutex);
  return keep_mutex_if(channels, self->channel->cursor < channels->called);
}

static ferry_error *receive(ferry_channels *channels, int64_t id, const ferry_receiver *receiver,
                            fy_wait *wait) {
  channel_wait self = {.channels = channels};
  fy_claim claimed = {0};
  FY_TRY(read_receiver(channels, id, receiver, &claimed.receiver, &self.channel));
  FY_TRY(channels->operands.count == 0 ? await_deferred(channels, wait) : NULL);
  FY_TRY(fy_wait_for(wait, &channels->changed, can_receive, &self));
  ferry_error *error = fy_error_share(close_reason(channels));
  claimed.channel = self.channel;
  claimed.round = self.channel->cursor++;
  fy_unlock(&channels->mutex);
  FY_TRY(error);
  error = deliver(channels, &claimed);
  call_for_receivers(channels, NULL);
  return error;
}

ferry_error *ferry_channels_receive(ferry_channels *channels, int64_t id,
                                    const ferry_receiver *receiver, int64_t timeout_ns,
                                    ferry_cancel *cancel) {
  FY_REQUIRE(channels);
  FY_TRY(fy_timeout_check(timeout_ns));
  fy_wait wait = fy_device_wait(channels->device, timeout_ns, cancel);
  return explain(channels, "receiving on", id, receive(channels, id, receiver, &wait));
}

// Takes `claimed` unless it fails.
static ferry_error *submit(ferry_channels *self, fy_channel *result, fy_claim *claimed) {
  fy_lock(&self->mutex);
  ferry_error *error = fy_error_share(close_reason(self));
  claimed->channel = result;
  claimed->round = result->cursor++;
  self->wanted = fy_max(self->wanted, result->cursor);
  bool is_ready = claimed->round < self->called;
  if (error == NULL && !is_ready) {
    *(result->first_claim ? &result->last_claim->next : &result->first_claim) = claimed;
    result->last_claim = claimed;
  }
  fy_unlock(&self->mutex);
  FY_TRY(error);
  if (is_ready) {
    complete(claimed, deliver(self, claimed));
  }
  call_for_receivers(self, NULL);
  return NULL;
}

ferry_error *ferry_channels_receive_async(ferry_channels *channels, int64_t id,
                                          const ferry_receiver *receiver,
                                          ferry_completion_fn *done) {
  FY_REQUIRE(channels);
  FY_REQUIRE(done);
  fy_claim *claimed = calloc(1, sizeof *claimed);
  if (claimed == NULL) {
    return fy_out_of_memory();
  }
  claimed->done = done;
  fy_channel *result = NULL;
  ferry_error *error = read_receiver(channels, id, receiver, &claimed->receiver, &result);
  if (result != NULL) {
    error = submit(channels, result, claimed);
  }
  if (result == NULL || error != NULL) {
    free(claimed);
  }
  return explain(channels, "receiving on", id, error);
}
