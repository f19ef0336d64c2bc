// Ordinary use of ferry, for tests of what goes on around it.
#ifndef FERRY_TESTS_TRAFFIC_H
#define FERRY_TESTS_TRAFFIC_H

#include "ferry/ferry.h"

// Device 0 of a new manager on the platform under test.
ferry_device *traffic_open(void);

// Makes a stream, a buffer and feeds, passes a value through them and through transfers, checks it,
// and lets everything go. `number` picks the value and its shape. Any thread may call it.
FERRY_CHECKED ferry_error *traffic_run(ferry_device *device, size_t number);

#endif
