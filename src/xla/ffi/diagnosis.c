#include "xla/ffi/diagnosis.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/mutex.h"
#include "xla/ffi/devices.h"

enum {
  CLAUSE_BYTES = 256
};

typedef struct failure_hook {
  ferry_xla_feed_failure_fn *explain;
  void *context;
} failure_hook;

static fy_mutex hook_mutex;
static failure_hook hook;

void ferry_xla_set_feed_failure_hook(ferry_xla_feed_failure_fn *explain, void *context) {
  fy_lock(&hook_mutex);
  hook = (failure_hook){explain, context};
  fy_unlock(&hook_mutex);
}

// Takes `error`, which says what happened. The guess is used unless the front end knows better.
static ferry_error *conclude(const fy_feed_link *link, const fy_call *call, const fy_feed_use *use,
                             ferry_error *error, const char *guess, int64_t waited_ns) {
  fy_lock(&hook_mutex);
  failure_hook current = hook;
  fy_unlock(&hook_mutex);
  ferry_xla_feed_failure failure = {
      .name = link->name,
      .attachment = use ? fy_feed_use_attachment(use) : NULL,
      .error = error,
      .guess = guess,
      .device_id = call->device_id,
      .timeout_ns = waited_ns,
      .is_infeed = link->kind == FY_ATTACHED_INFEED,
  };
  ferry_error *better = current.explain ? current.explain(current.context, &failure) : NULL;
  if (better == NULL && guess[0] != '\0') {
    better = fy_error(ferry_error_code(error), "%s. %s", ferry_error_message(error), guess);
  }
  return fy_error_first(better, error);
}

static ferry_feed_stats stats_of(fy_attachment_kind kind, void *feed) {
  ferry_feed_stats stats = {.struct_size = sizeof stats};
  ferry_error_destroy(kind == FY_ATTACHED_INFEED ? ferry_infeed_get_stats(feed, &stats)
                                                 : ferry_outfeed_get_stats(feed, &stats));
  return stats;
}

// The feed of the same name on another device.
typedef struct sibling {
  int64_t device_id;
  ferry_platform platform;
  ferry_feed_stats stats;
} sibling;

// How many items the host has put, or read.
static uint64_t service(fy_attachment_kind kind, const ferry_feed_stats *stats) {
  return kind == FY_ATTACHED_INFEED ? stats->written : stats->read;
}

// Finds the sibling that is served best. False if none is served better than the call's own feed.
static bool find_served_sibling(const fy_feed_link *link, const fy_call *call,
                                const ferry_feed_stats *own, sibling *out_best) {
  *out_best = (sibling){.stats = *own};
  fy_bound_device bound;
  for (size_t i = 0; fy_devices_get_bound(i, &bound); i++) {
    fy_feed_use use;
    if (bound.device != call->device && fy_feed_link_find_attached(link, bound.device, &use)) {
      ferry_feed_stats stats = stats_of(link->kind, use.feed);
      fy_feed_link_release(link, &use);
      if (service(link->kind, &stats) > service(link->kind, &out_best->stats)) {
        *out_best = (sibling){bound.id, bound.platform, stats};
      }
    }
  }
  return service(link->kind, &out_best->stats) > service(link->kind, own);
}

// Two platforms number their devices alike.
static void describe_sibling(const fy_feed_link *link, const fy_call *call, const sibling *other,
                             char *clause) {
  bool is_foreign = other->platform != call->platform;
  int length = snprintf(clause, CLAUSE_BYTES, ". On %s%sdevice %" PRId64 ": ",
                        is_foreign ? ferry_platform_name(other->platform) : "",
                        is_foreign ? " " : "", other->device_id);
  (void)snprintf(clause + length, CLAUSE_BYTES - (size_t)length, "%" PRIu64 " %s, %" PRIu64 " read",
                 other->stats.written, link->kind == FY_ATTACHED_INFEED ? "put" : "written",
                 other->stats.read);
}

static const char *guess_why_empty(const ferry_feed_stats *own, const sibling *other) {
  if (own->queued_items > 0) {
    return "An item has been put, but its copy did not finish in time";
  }
  if (other != NULL && own->written == 0) {
    return "The feed is served on another device than the program's. Each device has a queue of "
           "its own, so put the items on this one";
  }
  if (other != NULL && other->stats.host_waits > 0 && other->stats.queued_items > 0) {
    return "A producer has had to wait for space on that other device, and may be stuck there "
           "before it serves this one. Put each device's items in turn, or from a thread for each";
  }
  if (other != NULL) {
    return "Each device has a queue of its own, and this one got fewer items than that other "
           "device. Give every device as many as its program reads";
  }
  if (own->written == 0) {
    return "Running a program can block the caller, so put the items beforehand or from another "
           "thread";
  }
  return "Does the program read more items than are put on this device? Running a program can "
         "block the caller, so put them beforehand or from another thread";
}

static const char *guess_why_full(const ferry_feed_stats *own, const sibling *other) {
  if (own->read > 0) {
    return "Its reader has stopped, or is stuck. Keep reading from another thread until the "
           "program ends, raise the feed's capacity, or let it drop the oldest messages";
  }
  if (other != NULL) {
    return "The feed is served on another device than the program's. Each device has a queue of "
           "its own, so read this one too, or raise its capacity";
  }
  return "Is anything reading it? Running a program can block the caller, so read from another "
         "thread, raise the feed's capacity, or let it drop the oldest messages";
}

static void describe_counts(fy_attachment_kind kind, const ferry_feed_stats *own, char *clause) {
  if (kind == FY_ATTACHED_OUTFEED) {
    (void)snprintf(clause, CLAUSE_BYTES,
                   "Messages on this device: %" PRIu64 " queued (%" PRIu64 " bytes), %" PRIu64
                   " read",
                   own->queued_items, own->queued_bytes, own->read);
  } else if (own->written == 0) {
    (void)snprintf(clause, CLAUSE_BYTES, "No item was ever put on this device");
  } else {
    (void)snprintf(clause, CLAUSE_BYTES, "Items on this device: %" PRIu64 " put, %" PRIu64 " read",
                   own->written, own->read);
  }
}

static ferry_error *diagnose_wait(const fy_feed_link *link, const fy_call *call,
                                  const fy_feed_use *use, const char *limit, int64_t waited_ns) {
  bool is_infeed = link->kind == FY_ATTACHED_INFEED;
  ferry_feed_stats own = stats_of(link->kind, use->feed);
  sibling best;
  const sibling *other = find_served_sibling(link, call, &own, &best) ? &best : NULL;
  char here[CLAUSE_BYTES];
  char elsewhere[CLAUSE_BYTES] = "";
  describe_counts(link->kind, &own, here);
  if (other != NULL) {
    describe_sibling(link, call, other, elsewhere);
  }
  ferry_error *error =
      fy_error(FERRY_DEADLINE_EXCEEDED, "%s \"%s\" stayed %s for %s%g s. %s%s",
               is_infeed ? "infeed" : "outfeed", link->name, is_infeed ? "empty" : "full", limit,
               (double)waited_ns / FY_SECOND_NS, here, elsewhere);
  const char *guess = (is_infeed ? guess_why_empty : guess_why_full)(&own, other);
  return conclude(link, call, use, error, guess, waited_ns);
}

ferry_error *fy_diagnose_timeout(const fy_feed_link *link, const fy_call *call,
                                 const fy_feed_use *use) {
  return diagnose_wait(link, call, use, "its timeout of ", use->timeout_ns);
}

ferry_error *fy_diagnose_long_wait(const fy_feed_link *link, const fy_call *call,
                                   const fy_feed_use *use, int64_t waited_ns) {
  return diagnose_wait(link, call, use, "the last ", waited_ns - waited_ns % FY_SECOND_NS);
}

ferry_error *fy_diagnose_failure(const fy_feed_link *link, const fy_call *call,
                                 const fy_feed_use *use, ferry_error *error) {
  char guess[CLAUSE_BYTES] = "";
  sibling other;
  if (use == NULL && ferry_error_code(error) == FERRY_NOT_FOUND &&
      find_served_sibling(link, call, &(ferry_feed_stats){0}, &other)) {
    (void)snprintf(guess, sizeof guess, "One of that name is served on %s device %" PRId64,
                   ferry_platform_name(other.platform), other.device_id);
  }
  return conclude(link, call, use, error, guess, FERRY_FOREVER);
}
