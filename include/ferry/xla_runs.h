// libferry_xla: runs, for a front end that launches programs itself.
//
// A run is one launch of a program, on all of its devices. XLA tells a custom call no more of its
// run than the launch ID. A front end that announces its launches gives ferry the rest: the feeds
// that the run uses to its end, whether it was launched before a request to stop, and its devices.
// It need not know the IDs, but two runs that follow each other must not share one, or have 0.
//
// The rules at the top of ferry.h hold here too, and no call here waits for a program or a device.
#ifndef FERRY_XLA_RUNS_H
#define FERRY_XLA_RUNS_H

#include "ferry/manager.h"

#ifdef __cplusplus
extern "C" {
#endif

// The launches that one thread makes of a program, which XLA runs one after another.
//
// A run that is on its launcher's thread is known exactly. XLA does not say which launch any other
// belongs to, so at its first call it may be taken for any that has yet to make one and that has
// the call's device and name. So before a launch that differs from earlier ones, by a request to
// stop or by a new feed under a name, wait until those have started or ended.
typedef struct ferry_xla_sequence ferry_xla_sequence;

typedef struct ferry_xla_sequence_options {
  size_t struct_size;
  // All that the program has in this process, in the order of its partitions.
  ferry_device *const *devices;
  size_t device_count;
  // The names that its calls have. Each list ends with null, or is null.
  const char *const *infeeds;
  const char *const *outfeeds;
  const char *const *functions;
} ferry_xla_sequence_options;

// Launches have numbers from 1, which rise throughout the process. Zero stands for none.
typedef struct ferry_xla_sequence_state {
  size_t struct_size;
  uint64_t launched;    // The latest launch.
  uint64_t started;     // The latest that has made a call.
  uint64_t ended;       // The latest that is known to make no more calls.
  uint64_t failed;      // The latest to make a call, if that failed.
  uint64_t has_failure; // Nonzero: ferry_xla_sequence_take_failure has something to give.
  uint64_t is_stopped;  // Nonzero: ferry_xla_stop_runs has been called since the sequence was made.
  uint64_t has_looped;  // Nonzero: one of its runs has made the same call twice.
} ferry_xla_sequence_state;

// The sequence keeps the feeds that are attached under those names now. Its runs use them, even
// after they are detached or others take their names.
FERRY_API FERRY_CHECKED ferry_error *
ferry_xla_sequence_create(const ferry_xla_sequence_options *options,
                          ferry_xla_sequence **out_sequence);

// Lets go of the feeds. A run that is still going then finds them by name. Accepts null.
FERRY_API void ferry_xla_sequence_destroy(ferry_xla_sequence *sequence);

// Call these on the launching thread, around the call that launches the program. `was_launched` is
// zero if that certainly launched nothing. A function that a run calls may launch programs, but on
// other sequences. The sequence must not be null.
FERRY_API void ferry_xla_sequence_begin_launch(ferry_xla_sequence *sequence);
FERRY_API void ferry_xla_sequence_end_launch(ferry_xla_sequence *sequence, int was_launched);

// Says that the launches up to this number have ended, which only XLA can tell in general.
FERRY_API void ferry_xla_sequence_settle(ferry_xla_sequence *sequence, uint64_t launch);

// Set `struct_size` first.
FERRY_API FERRY_CHECKED ferry_error *
ferry_xla_sequence_get_state(ferry_xla_sequence *sequence, ferry_xla_sequence_state *out_state);

// The oldest failure of a run that has not been taken, or null. Of those that wait, only the first
// and the latest are kept.
FERRY_API FERRY_CHECKED ferry_error *ferry_xla_sequence_take_failure(ferry_xla_sequence *sequence);

// What Ctrl-C means, for the runs of all the sequences that exist. From now on their calls fail
// with FERRY_CANCELLED where they would wait. A run that repeats a call fails once it has had a
// second to finish, or at once after a second request. Any other run finishes. A run that was not
// announced is treated likewise, at the calls that it has made before. Safe in a signal handler.
FERRY_API void ferry_xla_stop_runs(void);

#ifdef __cplusplus
}
#endif

#endif
