// A run on two devices, numbered 0 and 1. The rig's device stands for both.
#ifndef FERRY_TESTS_XLA_PAIR_H
#define FERRY_TESTS_XLA_PAIR_H

#include "xla/rig.h"

typedef struct device_pair {
  int64_t version; // That of the contract, for every call.
  int64_t run_id;
} device_pair;

extern device_pair pair;

// These include the rig's own. Setting up gives the run an ID, and begins it on neither device.
void pair_setup(void **state, int64_t version);
int pair_teardown(void **state);

// Makes `call` one of the run's, on that device.
frame *on(int device, frame *call);

void begin_on(int device);

// Begins a new run on both devices.
void begin_run(void);

#endif
