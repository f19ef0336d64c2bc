// Registered functions, and the links by which call sites find them.
#ifndef FY_CALLBACK_FUNCTION_H
#define FY_CALLBACK_FUNCTION_H

#include <stdatomic.h>

#include "base/error.h"
#include "ferry/callback.h"

// There are two counts because call sites outlive programs: they must not hold up `release`.
struct ferry_function {
  ferry_function_options options;
  atomic_size_t users;        // The owner and the calls in progress.
  atomic_size_t memory_users; // The links, and one for all the users.
};

// Remembers a look-up, so that the next takes no lock. Zeroed memory remembers nothing.
typedef struct fy_function_link {
  uint64_t generation;
  ferry_function *function;
} fy_function_link;

// Moves on whenever a name changes hands.
extern _Atomic uint64_t fy_function_generation;

FERRY_CHECKED ferry_error *fy_function_check_name(const char *name);

void fy_function_link_refresh(fy_function_link *link, const char *name);
void fy_function_link_free(fy_function_link *link);
void fy_function_retire(ferry_function *function);

// The function that has the name now, held until fy_function_end_use, or null.
static inline ferry_function *fy_function_use(fy_function_link *link, const char *name) {
  for (;;) {
    if (link->generation != atomic_load(&fy_function_generation)) {
      fy_function_link_refresh(link, name);
    }
    ferry_function *function = link->function;
    if (function == NULL) {
      return NULL;
    }
    // One with no users was unregistered after a change of generation, which the next turn sees.
    size_t users = atomic_load(&function->users);
    if (users > 0 && atomic_compare_exchange_weak(&function->users, &users, users + 1)) {
      return function;
    }
  }
}

static inline void fy_function_end_use(ferry_function *function) {
  if (atomic_fetch_sub(&function->users, 1) == 1) {
    fy_function_retire(function);
  }
}

#endif
