#include "feed/claims.h"

#include <stdlib.h>

#include "base/clock.h"

// A claimed item no longer counts against the feed's capacity, so the claims have a limit of their
// own. Small items get a long lead, which lets devices that share a core take long turns.
#define LEAD_BYTES FY_MIB
#define LEAST_LEAD 2

// A feed's timeout may be shorter than it takes XLA to start a run on every device.
#define LEAST_PATIENCE_NS (30 * FY_SECOND_NS)

ferry_error *fy_claims_init(fy_claims *claims, size_t reader_count, size_t item_bytes) {
  claims->readers = calloc(reader_count, sizeof *claims->readers);
  if (claims->readers == NULL) {
    return fy_out_of_memory();
  }
  claims->reader_count = reader_count;
  claims->limit = fy_min(FY_MAX_CLAIMS, fy_max(LEAST_LEAD, LEAD_BYTES / fy_max(item_bytes, 1)));
  return NULL;
}

void fy_claims_destroy(fy_claims *claims) {
  free(claims->readers);
}

void fy_read_claim_release(fy_read_claim *claim) {
  if (atomic_fetch_sub(&claim->references, 1) > 1) {
    return;
  }
  if (claim->item != NULL) {
    fy_item_release(claim->item);
  }
  ferry_error_destroy(claim->error);
  free(claim);
}

// Needs the mutex. Null if the reader has been through them all.
static fy_read_claim *next_claim(const fy_claims *claims, const fy_claim_reader *reader) {
  return reader->next < claims->end ? claims->ring[reader->next % FY_MAX_CLAIMS] : NULL;
}

// Passes over the reader's claims until it comes to one of `run`, or over all if that is null.
// Releasing an item takes other locks, so this goes one claim at a time.
static void skip_to(fy_claims *claims, fy_claim_reader *reader, const int64_t *run) {
  for (;;) {
    fy_lock(&claims->mutex);
    fy_read_claim *claim = next_claim(claims, reader);
    bool is_stale = claim != NULL && (run == NULL || (reader->run != *run && claim->run != *run));
    if (is_stale) {
      reader->missed_run = claim->run != reader->run ? claim->run : reader->missed_run;
      reader->next++;
    }
    fy_unlock(&claims->mutex);
    if (!is_stale) {
      return;
    }
    fy_read_claim_release(claim);
    fy_signal_notify(&claims->changed);
  }
}

void fy_claims_clear(fy_claims *claims) {
  for (size_t i = 0; i < claims->reader_count; i++) {
    skip_to(claims, &claims->readers[i], NULL);
  }
}

static bool takes_turn(void *context) {
  return !atomic_exchange(&((fy_claim_reader *)context)->is_busy, true);
}

ferry_error *fy_claims_enter(fy_claims *claims, size_t reader, fy_wait *wait) {
  fy_claim_reader *self = &claims->readers[reader];
  return takes_turn(self) ? NULL : fy_wait_for(wait, &self->has_left, takes_turn, self);
}

void fy_claims_leave(fy_claims *claims, size_t reader) {
  atomic_store(&claims->readers[reader].is_busy, false);
  fy_signal_notify(&claims->readers[reader].has_left);
}

// One reader's way to its next claim.
typedef struct arrival {
  fy_claims *claims;
  fy_claim_reader *reader;
  int64_t run;
  fy_read_claim *claim; // Null if the reader is out of step, or if memory ran out.
  bool is_first;
} arrival;

// Needs the mutex.
static bool has_space(const fy_claims *claims) {
  for (size_t i = 0; i < claims->reader_count; i++) {
    if (claims->end - claims->readers[i].next >= claims->limit) {
      return false;
    }
  }
  return true;
}

// Needs the mutex.
static fy_read_claim *add_claim(fy_claims *claims, int64_t run) {
  fy_read_claim *claim = malloc(sizeof *claim);
  if (claim != NULL) {
    *claim = (fy_read_claim){.references = claims->reader_count, .run = run};
    claims->ring[claims->end++ % FY_MAX_CLAIMS] = claim;
  }
  return claim;
}

static bool arrive(void *context) {
  arrival *self = context;
  fy_claims *claims = self->claims;
  skip_to(claims, self->reader, &self->run);
  fy_lock(&claims->mutex);
  fy_read_claim *claim = next_claim(claims, self->reader);
  bool was_missed = self->run != 0 && self->run == self->reader->missed_run;
  bool has_arrived = was_missed || claim != NULL || has_space(claims);
  self->is_first = has_arrived && !was_missed && claim == NULL;
  claim = self->is_first ? add_claim(claims, self->run) : claim;
  self->claim = claim != NULL && claim->run == self->run && !was_missed ? claim : NULL;
  if (self->claim != NULL) {
    self->reader->run = self->run;
  }
  fy_unlock(&claims->mutex);
  return has_arrived;
}

static ferry_error *find_claim(arrival *self, const fy_wait *wait) {
  fy_wait patient = {.cancel = wait->cancel, .fault = wait->fault, .closed = wait->closed};
  patient.timeout_ns = wait->timeout_ns == FERRY_FOREVER || wait->timeout_ns > LEAST_PATIENCE_NS
                           ? wait->timeout_ns
                           : LEAST_PATIENCE_NS;
  ferry_error *error =
      arrive(self) ? NULL : fy_wait_for(&patient, &self->claims->changed, arrive, self);
  if (error == fy_timed_out()) {
    return fy_error(FERRY_FAILED_PRECONDITION,
                    "another device has stayed %zu reads behind this one. Every device that has a "
                    "part must make the same reads",
                    self->claims->limit);
  }
  if (error != NULL || self->claim != NULL) {
    return error;
  }
  return self->is_first
             ? fy_out_of_memory()
             : fy_error(FERRY_FAILED_PRECONDITION,
                        "another device has gone on to a later run. Every device that "
                        "has a part must make the same reads, in the same order of runs");
}

static bool accept_any(void *context, fy_queue_node *node, const fy_queue_node *first) {
  (void)context, (void)node, (void)first;
  return true;
}

static void settle(fy_read_claim *claim, fy_queue *queue, fy_wait *wait) {
  fy_queue_take take = {.capacity = 1, .accepts = accept_any};
  claim->error = fy_cancel_reason(wait->closed);
  claim->error = claim->error ? claim->error : fy_queue_take_run(queue, &take, wait);
  if (claim->error == NULL) {
    claim->item = (fy_item *)take.first;
    fy_queue_finish(queue, &take);
  } else { // A cancel also closes the queue, which must not pass for the end of the data.
    claim->error = fy_error_first(fy_cancel_reason(wait->closed), claim->error);
  }
  atomic_store(&claim->is_settled, true);
}

static bool is_settled(void *context) {
  return atomic_load(&((fy_read_claim *)context)->is_settled);
}

ferry_error *fy_claims_take(fy_claims *claims, fy_queue *queue, size_t reader, int64_t run,
                            fy_wait *wait, fy_read_claim **out_claim) {
  // A lone reader cannot be left behind, and the runs of several threads may share its feed.
  arrival self = {claims, &claims->readers[reader], .run = claims->reader_count > 1 ? run : 0};
  FY_TRY(find_claim(&self, wait));
  fy_read_claim *claim = self.claim;
  if (self.is_first) {
    settle(claim, queue, wait);
    fy_signal_notify(&claims->changed);
  }
  // The first reader's timeout serves for all.
  fy_wait endless = {.timeout_ns = FERRY_FOREVER, .cancel = wait->cancel, .fault = wait->fault};
  FY_TRY(is_settled(claim) ? NULL : fy_wait_for(&endless, &claims->changed, is_settled, claim));
  if (claim->error == NULL) {
    *out_claim = claim;
    return NULL;
  }
  ferry_error *error = fy_error_share(claim->error);
  fy_claims_pass(claims, reader);
  fy_read_claim_release(claim);
  return error;
}

void fy_claims_pass(fy_claims *claims, size_t reader) {
  fy_lock(&claims->mutex);
  claims->readers[reader].next++;
  fy_unlock(&claims->mutex);
  fy_signal_notify(&claims->changed);
}
