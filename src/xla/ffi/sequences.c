#include "xla/ffi/sequences.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/sized.h"
#include "xla/ffi/attachments.h"

// A name's kind is that of an attachment, or this.
enum {
  FUNCTION = -1
};

typedef struct fy_held_name {
  int kind;
  const char *text;
  fy_entry **attachments; // One for each device, or null. The text follows them in memory.
} fy_held_name;

static fy_mutex mutex;
static ferry_xla_sequence *busy;
static uint64_t launch_count;
static _Thread_local ferry_xla_sequence *launching;

static int compare_names(const void *left, const void *right) {
  const fy_held_name *a = left;
  const fy_held_name *b = right;
  return a->kind != b->kind ? a->kind - b->kind : strcmp(a->text, b->text);
}

// Calls `release` on each attachment that the sequence has.
static void release_attachments(fy_entry *entry, void (*release)(fy_entry *attachment)) {
  const ferry_xla_sequence *sequence = FY_CONTAINER_OF(entry, ferry_xla_sequence, entry);
  for (size_t i = 0; i < sequence->name_count; i++) {
    for (size_t device = 0; device < sequence->device_count; device++) {
      if (sequence->names[i].attachments[device] != NULL) {
        release(sequence->names[i].attachments[device]);
      }
    }
  }
}

static void retire(fy_entry *entry) {
  release_attachments(entry, fy_entry_end_use);
}

static void destroy(fy_entry *entry) {
  ferry_xla_sequence *sequence = FY_CONTAINER_OF(entry, ferry_xla_sequence, entry);
  release_attachments(entry, fy_entry_release);
  for (size_t i = 0; i < sequence->name_count; i++) {
    free((void *)sequence->names[i].attachments);
  }
  ferry_error_destroy(sequence->failure);
  ferry_error_destroy(sequence->latest_failure);
  free(sequence->names);
  free((void *)sequence->devices);
  free(sequence);
}

static size_t count_names(const char *const *names) {
  size_t count = 0;
  while (names != NULL && names[count] != NULL) {
    count++;
  }
  return count;
}

static ferry_error *hold_names(ferry_xla_sequence *sequence, int kind, const char *const *names) {
  for (size_t i = 0; names != NULL && names[i] != NULL; i++) {
    size_t text_bytes = strlen(names[i]) + 1;
    fy_entry **held = (fy_entry **)calloc(1, sequence->device_count * sizeof *held + text_bytes);
    if (held == NULL) {
      return fy_out_of_memory();
    }
    const char *text = memcpy((void *)(held + sequence->device_count), names[i], text_bytes);
    sequence->names[sequence->name_count++] = (fy_held_name){kind, text, held};
    for (size_t device = 0; kind != FUNCTION && device < sequence->device_count; device++) {
      held[device] = fy_attachment_find(sequence->devices[device], (fy_attachment_kind)kind, text);
      if (held[device] != NULL) {
        fy_entry_retain(held[device]);
      }
    }
  }
  return NULL;
}

static ferry_error *fill(ferry_xla_sequence *sequence, const ferry_xla_sequence_options *options) {
  size_t names = count_names(options->infeeds) + count_names(options->outfeeds) +
                 count_names(options->functions);
  sequence->devices = (ferry_device **)calloc(options->device_count, sizeof *sequence->devices);
  sequence->names = calloc(fy_max(names, 1), sizeof *sequence->names);
  if (sequence->devices == NULL || sequence->names == NULL) {
    return fy_out_of_memory();
  }
  for (size_t i = 0; i < options->device_count; i++) {
    if (options->devices[i] == NULL) {
      return fy_error(FERRY_INVALID_ARGUMENT, "ferry_xla_sequence_create: device %zu is null", i);
    }
    sequence->devices[sequence->device_count++] = options->devices[i];
  }
  FY_TRY(hold_names(sequence, FY_ATTACHED_INFEED, options->infeeds));
  FY_TRY(hold_names(sequence, FY_ATTACHED_OUTFEED, options->outfeeds));
  FY_TRY(hold_names(sequence, FUNCTION, options->functions));
  qsort(sequence->names, sequence->name_count, sizeof *sequence->names, compare_names);
  return NULL;
}

static void lock_for_fork(void) {
  fy_lock(&mutex);
}

static void unlock_after_fork(void) {
  fy_unlock(&mutex);
}

// A child destroys its parent's sequences when it exits, so it must not inherit a held mutex.
static void watch_forks(void) {
  pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork);
}

ferry_error *ferry_xla_sequence_create(const ferry_xla_sequence_options *given,
                                       ferry_xla_sequence **out_sequence) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  FY_REQUIRE(out_sequence);
  ferry_xla_sequence_options options;
  FY_TRY(fy_sized_read("ferry_xla_sequence_options", &options, sizeof options, given));
  if (options.devices == NULL || options.device_count == 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "%s: a sequence needs at least one device", __func__);
  }
  pthread_once(&once, watch_forks);
  ferry_xla_sequence *sequence = calloc(1, sizeof *sequence);
  if (sequence == NULL) {
    return fy_out_of_memory();
  }
  sequence->entry = (fy_entry){.retire = retire, .destroy = destroy, .uses = 1, .references = 1};
  sequence->stops = atomic_load(&fy_alarms.stops);
  ferry_error *error = fill(sequence, &options);
  if (error != NULL) {
    fy_entry_end_use(&sequence->entry);
    return error;
  }
  *out_sequence = sequence;
  return NULL;
}

// The functions from here to the next public one need the mutex.

static void list_as_busy(ferry_xla_sequence *sequence) {
  if (sequence->link == NULL) {
    sequence->next = busy;
    sequence->link = &busy;
    if (busy != NULL) {
      busy->link = &sequence->next;
    }
    busy = sequence;
  }
}

static void list_as_idle(ferry_xla_sequence *sequence) {
  if (sequence->link != NULL) {
    *sequence->link = sequence->next;
    if (sequence->next != NULL) {
      sequence->next->link = sequence->link;
    }
    sequence->link = NULL;
  }
}

// Returns UINT64_MAX if every launch has started.
static uint64_t oldest_unstarted(const ferry_xla_sequence *sequence) {
  return sequence->first < sequence->end ? sequence->unstarted[sequence->first % FY_SEQUENCE_WINDOW]
                                         : UINT64_MAX;
}

static void drop_unstarted_up_to(ferry_xla_sequence *sequence, uint64_t launch) {
  while (oldest_unstarted(sequence) <= launch) {
    sequence->first++;
  }
}

static void settle(ferry_xla_sequence *sequence, uint64_t launch) {
  launch = fy_min(launch, sequence->launched);
  drop_unstarted_up_to(sequence, launch);
  sequence->ended = fy_max(sequence->ended, launch);
  if (sequence->ended == sequence->launched) {
    atomic_store_explicit(&sequence->run_id, 0, memory_order_relaxed);
    list_as_idle(sequence);
  }
}

// Makes the sequence the record of a new run.
static void begin_run(ferry_xla_sequence *sequence, uint64_t launch, int64_t run_id) {
  drop_unstarted_up_to(sequence, launch);
  sequence->started = launch;
  sequence->failed = 0;
  bool gets_own_grace =
      atomic_load(&fy_alarms.stops) != sequence->stops && !sequence->has_cut_a_run;
  sequence->started_ns = gets_own_grace ? fy_now_ns() : 0;
  atomic_store_explicit(&sequence->run_id, run_id, memory_order_release);
}

// Returns `device_count` if the sequence lacks the device.
static size_t index_of(const ferry_xla_sequence *sequence, const ferry_device *device) {
  size_t index = 0;
  while (index < sequence->device_count && sequence->devices[index] != device) {
    index++;
  }
  return index;
}

static const fy_held_name *find_name(const ferry_xla_sequence *sequence, const fy_held_name *name) {
  return name->text
             ? bsearch(name, sequence->names, sequence->name_count, sizeof *name, compare_names)
             : NULL;
}

static ferry_xla_sequence *find_sequence(int64_t run_id, const ferry_device *device,
                                         const fy_held_name *name) {
  // A program that a function launches without announcing it is not the function's run.
  ferry_xla_sequence *own = launching;
  if (own != NULL && own->caller == *fy_run_current() && own->link != NULL &&
      index_of(own, device) < own->device_count && (!name->text || find_name(own, name))) {
    if (own->started != own->launched || atomic_load(&own->run_id) != run_id) {
      begin_run(own, own->launched, run_id);
    }
    own->has_run_here = true;
    return own;
  }
  ferry_xla_sequence *oldest = NULL;
  for (ferry_xla_sequence *each = busy; each != NULL; each = each->next) {
    // A call with no name may have given the run's ID to the wrong sequence.
    if (index_of(each, device) == each->device_count || (name->text && !find_name(each, name))) {
      continue;
    }
    if (atomic_load_explicit(&each->run_id, memory_order_relaxed) == run_id) {
      return each;
    }
    if (oldest_unstarted(each) < (oldest ? oldest_unstarted(oldest) : UINT64_MAX)) {
      oldest = each;
    }
  }
  if (oldest != NULL) {
    begin_run(oldest, oldest_unstarted(oldest), run_id);
  }
  return oldest;
}

void ferry_xla_sequence_destroy(ferry_xla_sequence *sequence) {
  if (sequence != NULL) {
    ferry_xla_sequence_settle(sequence, UINT64_MAX);
    fy_entry_end_use(&sequence->entry);
  }
}

void ferry_xla_sequence_begin_launch(ferry_xla_sequence *sequence) {
  sequence->outer = launching;
  sequence->caller = *fy_run_current();
  sequence->has_run_here = false;
  launching = sequence;
  fy_lock(&mutex);
  sequence->launcher = pthread_self();
  sequence->previous_launch = sequence->launched;
  sequence->launched = ++launch_count;
  // A launch that falls out of the window has ended without making a call.
  sequence->first += sequence->end - sequence->first == FY_SEQUENCE_WINDOW;
  sequence->unstarted[sequence->end++ % FY_SEQUENCE_WINDOW] = sequence->launched;
  list_as_busy(sequence);
  fy_unlock(&mutex);
}

void ferry_xla_sequence_end_launch(ferry_xla_sequence *sequence, int was_launched) {
  launching = sequence->outer;
  fy_lock(&mutex);
  if (!was_launched && sequence->first < sequence->end) {
    sequence->end--;
    sequence->launched = sequence->previous_launch;
    settle(sequence, sequence->ended);
  } else if (sequence->has_run_here && sequence->device_count == 1) {
    settle(sequence, sequence->launched);
  }
  fy_unlock(&mutex);
}

void ferry_xla_sequence_settle(ferry_xla_sequence *sequence, uint64_t launch) {
  fy_lock(&mutex);
  settle(sequence, launch);
  fy_unlock(&mutex);
}

ferry_error *ferry_xla_sequence_get_state(ferry_xla_sequence *sequence,
                                          ferry_xla_sequence_state *out_state) {
  FY_REQUIRE(sequence);
  fy_lock(&mutex);
  ferry_xla_sequence_state state = {
      .launched = sequence->launched,
      .started = sequence->started,
      .ended = sequence->ended,
      .failed = sequence->failed,
      .has_looped = atomic_load_explicit(&sequence->has_looped, memory_order_relaxed),
      .has_failure = sequence->failure != NULL,
      .is_stopped = atomic_load(&fy_alarms.stops) != sequence->stops,
  };
  fy_unlock(&mutex);
  return fy_sized_write("ferry_xla_sequence_state", out_state, &state, sizeof state);
}

ferry_error *ferry_xla_sequence_take_failure(ferry_xla_sequence *sequence) {
  fy_lock(&mutex);
  ferry_error *failure = sequence->failure;
  sequence->failure = sequence->latest_failure;
  sequence->latest_failure = NULL;
  fy_unlock(&mutex);
  return failure;
}

bool fy_sequence_knows_partition(const fy_run *run, const char *outfeed, size_t device_count) {
  if (run->sequence == NULL || run->sequence->device_count != device_count) {
    return false;
  }
  const ferry_device *device = run->sequence->devices[run->device_index];
  fy_held_name name = {FY_ATTACHED_OUTFEED, outfeed, NULL};
  bool is_certain = true;
  fy_lock(&mutex);
  for (const ferry_xla_sequence *each = busy; is_certain && each != NULL; each = each->next) {
    // One thread's runs start in order, so those of its launches that have started are not this.
    bool is_open =
        each->first < each->end || !pthread_equal(each->launcher, run->sequence->launcher);
    bool could_be_it = is_open && each->device_count == device_count &&

                       index_of(each, device) < device_count && find_name(each, &name) != NULL;
    is_certain = !could_be_it || each->devices[run->device_index] == device;
  }
  fy_unlock(&mutex);
  return is_certain;
}

void fy_sequence_note_failure(const fy_run *run, const ferry_error *error) {
  ferry_xla_sequence *sequence = run->sequence;
  if (sequence == NULL) {
    return;
  }
  fy_lock(&mutex);
  // The run's other devices fail after the first, and for its sake.
  if (sequence->failed == 0) {
    ferry_error **kept = sequence->failure ? &sequence->latest_failure : &sequence->failure;
    ferry_error_destroy(*kept);
    *kept = ferry_error_create(ferry_error_code(error), ferry_error_message(error));
  }
  sequence->failed = sequence->started;
  sequence->has_cut_a_run |= atomic_load(&fy_alarms.stops) != sequence->stops;
  fy_unlock(&mutex);
}

// The text is null for a call that names nothing.
static fy_held_name name_in(const fy_attributes *attributes, bool is_write) {
  const fy_attribute *feed = fy_attributes_find(attributes, "feed");
  if (feed != NULL) {
    return (fy_held_name){is_write ? FY_ATTACHED_OUTFEED : FY_ATTACHED_INFEED, feed->data, NULL};
  }
  const fy_attribute *function = fy_attributes_find(attributes, "function");
  return (fy_held_name){FUNCTION, function ? function->data : NULL, NULL};
}

void fy_run_link_refresh(fy_run_link *link, const fy_run *run, ferry_device *device,
                         const fy_attributes *attributes, bool is_write) {
  fy_held_name name = name_in(attributes, is_write);
  ferry_xla_sequence *earlier = link->sequence;
  *link = (fy_run_link){.id = run->id, .stops = run->stops};
  fy_lock(&mutex);
  ferry_xla_sequence *sequence = find_sequence(run->id, device, &name);
  if (sequence != NULL) {
    const fy_held_name *held = find_name(sequence, &name);
    link->sequence = sequence;
    link->device_index = index_of(sequence, device);
    link->attachment = held ? held->attachments[link->device_index] : NULL;
    link->stops = sequence->stops;
    link->started_ns = sequence->started_ns;
    if (sequence != earlier) {
      fy_entry_retain(&sequence->entry);
    }
  }
  fy_unlock(&mutex);
  if (earlier != NULL && earlier != sequence) {
    fy_entry_release(&earlier->entry);
  }
}

void fy_run_link_free(fy_run_link *link) {
  if (link->sequence != NULL) {
    fy_entry_release(&link->sequence->entry);
  }
}
