// The counters: of the process, of each thread, and of each thread's calls of each function.
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "standin/engine/state.h"

typedef struct tally {
  struct tally *older; // Of the same thread.
  const char *call;
  standin_tally shown;
} tally;

typedef struct thread_account {
  uint64_t clearings_seen;
  standin_counters counters;
  tally *newest;
} thread_account;

static uint64_t clearings;
static tally tallies[STANDIN_TALLIES];
static size_t tally_count;
static bool has_overflowed;

static thread_account *own_account(void) {
  static _Thread_local thread_account account;
  if (account.clearings_seen != clearings) {
    account = (thread_account){.clearings_seen = clearings};
  }
  return &account;
}

standin_counters *thread_counters(void) {
  return &own_account()->counters;
}

static tally *add_tally(thread_account *account) {
  tally *added = &tallies[tally_count++];
  *added = (tally){.older = account->newest, .call = self.call, .shown.thread = gettid()};
  (void)snprintf(added->shown.function, sizeof added->shown.function, "%.*s",
                 (int)strcspn(self.call, "_"), self.call);
  (void)prctl(PR_GET_NAME, added->shown.thread_name);
  return account->newest = added;
}

standin_counters *call_counters(void) {
  static standin_counters discarded;
  thread_account *account = own_account();
  for (tally *next = account->newest; next != NULL; next = next->older) {
    if (next->call == self.call) {
      return &next->shown.counters;
    }
  }
  has_overflowed = has_overflowed || tally_count == STANDIN_TALLIES;
  return has_overflowed ? &discarded : &add_tally(account)->shown.counters;
}

void counters_clear(void) {
  clearings++;
  tally_count = 0;
  has_overflowed = false;
  engine.counters = (standin_counters){0};
}

size_t counters_read_tallies(standin_tally *out_tallies, size_t capacity) {
  if (has_overflowed) {
    die("more than %d tallies were needed since the counters were cleared", STANDIN_TALLIES);
  }
  for (size_t i = 0; i < tally_count && i < capacity; i++) {
    out_tallies[i] = tallies[i].shown;
  }
  return tally_count;
}
