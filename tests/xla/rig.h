// A bound device to call handlers on: the stand-in driver's where one is named, else the host's.
// Its three numbers all differ.
#ifndef FERRY_TESTS_XLA_RIG_H
#define FERRY_TESTS_XLA_RIG_H

#include <pthread.h>

#include "ferry/ferry.h"
#include "standin/standin.h"
#include "support/check.h"
#include "xla/frame.h"

enum {
  RIG_XLA_ORDINAL = 2048,
  RIG_DRIVER_ORDINAL = 1,
  RIG_ID = 7,
};

// Everything that these helpers make is freed when the test ends.
typedef struct test_rig {
  const standin_controls *standin; // Null on the host.
  ferry_platform platform;
  ferry_manager *manager;
  ferry_device *device;
  void *stream;
} test_rig;

extern test_rig rig;

int rig_setup(void **state);
int rig_teardown(void **state);
#define rig_test(function) cmocka_unit_test_setup_teardown(function, rig_setup, rig_teardown)

const ferry_shape *rig_shape(const char *text);

// Device memory of exactly that size, holding `contents` or, with null, dirt.
void *rig_memory(const void *contents, size_t bytes);

// Waits for the stream, then reads.
void rig_read(void *host, const void *memory, size_t bytes);
void rig_assert_memory(const void *memory, const void *expected, size_t bytes);

// Feeds with no name of their own, attached under `name`. The infeed is read padded.
ferry_infeed *rig_infeed(const char *name, const char *shape_text, int64_t timeout_ns);
ferry_outfeed *rig_outfeed(const char *name, const char *shape_text, uint64_t capacity_items,
                           int64_t timeout_ns);

// An s32[] at the host ends.
void rig_put(ferry_infeed *feed, int32_t value);
int32_t rig_get(ferry_outfeed *feed);

// A frame for the rig's device, with only version 1; and with a feed's attributes too.
frame *rig_frame(const char *target);
frame *rig_feed_frame(const char *target, const char *feed, const char *shape_text);

// Whole frames that move an s32[] into or out of `memory`.
frame *rig_read_frame(const char *feed, void *memory);
frame *rig_write_frame(const char *feed, void *memory);

// A call on a thread of its own.
typedef struct rig_thread {
  pthread_t thread;
} rig_thread;

// Returns once the call has found `feed` empty and waited on it.
rig_thread rig_start_blocked_read(frame *call, ferry_infeed *feed);
FERRY_CHECKED ferry_error *rig_join(rig_thread thread);

#endif
