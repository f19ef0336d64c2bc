// Holds up a stream on the host platform or a real GPU.
#ifndef FERRY_TESTS_CONFORMANCE_STALL_H
#define FERRY_TESTS_CONFORMANCE_STALL_H

#include <semaphore.h>

#include "ferry/stream.h"

void stall_until_posted(ferry_device *device, ferry_stream *stream, sem_t *resumed);

#endif
