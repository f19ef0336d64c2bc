// Controls for the stand-in PJRT plugin, which has the sends and receives that the CPU plugin lacks
// and fails on demand. Its platform is that of the stand-in driver in use, or else the CPU.
//
// It compiles nothing. Every program takes and gives one vector of s32, as long as the first tensor
// in its text. Each stablehlo.send there sends the vector, each stablehlo.recv replaces it, and
// each stablehlo.custom_call calls `custom_call`. A program with no tensor takes and gives nothing.
#ifndef FERRY_TESTS_PJRT_PLUGIN_CONTROLS_H
#define FERRY_TESTS_PJRT_PLUGIN_CONTROLS_H

#include <stdatomic.h>

#include <pjrt_c_api.h>

#include "ferry/error.h"

// It has two devices. On a GPU the numbers for the one at `index` all differ.
#define PLUGIN_GPU_ID(index) (10 + (index))
#define PLUGIN_GPU_ORDINAL(index) (1 - (index))
#define PLUGIN_GPU_HARDWARE_ID(index) (3 - (index))

typedef void plugin_handler(void);

typedef struct plugin_controls {
  PJRT_Api *api;             // What GetPjrtApi gives. A test may damage it.
  const char *platform_name; // Null: the true one.
  size_t chunk_bytes;        // The size of a send's chunks. 0: all in one.
  bool receives_early;       // Each receive begins before the sends ahead of it, as XLA's may.
  bool has_stubs;            // Event_OnReady and Executable_NumPartitions are unimplemented.
  int buffer_type;           // If not 0, the PJRT_Buffer_Type that every buffer claims.
  size_t buffer_tiles;       // How many tiles every buffer claims.
  ferry_error *(*custom_call)(int xla_ordinal, int launch_id);
  void (*empty_program)(int xla_ordinal); // If not null, what a program with no tensor does.

  // The calls to go until one fails, over all threads. One that frees still takes effect.
  atomic_long calls_to_failure;

  atomic_long live_objects; // Errors, events, chunks and the like.
  atomic_long bytes_received;
  char settings[256];            // The latest client's, as "name=value;" for each.
  char handler_platform[16];     // What the latest handler was registered for.
  plugin_handler *write_handler; // The one for ferry_outfeed_write.
} plugin_controls;

__attribute__((visibility("default"))) plugin_controls *plugin_get_controls(void);

#endif
