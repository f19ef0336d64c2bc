// An open device for each test: a stand-in's if FERRY_STANDIN names one, else the host's.
#ifndef FERRY_TESTS_RIG_H
#define FERRY_TESTS_RIG_H

#include "platform/driver.h"
#include "standin/standin.h"
#include "support/check.h"

// It is not the device that a new thread starts on.
#define RIG_ORDINAL 1
#define RIG_BYTES ((size_t)1 << 20)

extern const standin_controls *standin; // Null on the host.
extern const fy_driver *driver;
extern fy_context *context;
extern ferry_stream *stream;
extern fy_native_event *event;
extern uint8_t *device_memory; // RIG_BYTES of each.
extern uint8_t *pinned_memory;

// Sets `standin`, and gives the platform under test.
ferry_platform rig_platform(void);

int rig_open(void **state);

// Fails if the stand-in saw a misuse, a leak, or a thread that was not put back as it was.
int rig_close(void **state);

#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_open, rig_close)

// Copy between the two memories on the rig's stream.
ferry_error *rig_upload(size_t offset, size_t bytes);
ferry_error *rig_download(size_t offset, size_t bytes);

// Holds up the work that is queued on `stalled` from now on. One stream at a time.
void rig_stall(ferry_stream *stalled);
void rig_resume(ferry_stream *stalled);

#endif
