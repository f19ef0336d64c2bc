// The fields of a set of channels.
//
// A round is one allocation with a value for every channel. Operands are copied straight into it,
// the function runs on it in place, and results are lent from it. Open rounds sit in a ring, and
// each channel has a cursor, the number of the round that its next value belongs to.
//
// One thread at a time calls the function, for each ready round in order. A thread that makes a
// round ready while another is calling leaves it to that one, so no thread waits to call, and a
// receiver may send from inside its own functions. The mutex is never held over user code.
#ifndef FY_CHANNEL_CHANNEL_H
#define FY_CHANNEL_CHANNEL_H

#include <stdalign.h>

#include "callback/site.h"
#include "ferry/channel.h"
#include "manager/device.h"

typedef struct fy_round {
  size_t missing;    // Operands not yet fully sent, plus chunks that are being copied.
  size_t references; // One for each result not yet received, and one for the call.
  ferry_error *error;
  alignas(max_align_t) char values[];
} fy_round;

// A receive that has been assigned a round, and will get that round's result.
typedef struct fy_claim {
  struct fy_claim *next;
  const struct fy_channel *channel;
  uint64_t round;
  ferry_receiver receiver;
  ferry_completion_fn *done;
} fy_claim;

typedef struct fy_channel {
  int64_t id;
  size_t index; // Among the operands and then the results.
  const ferry_shape *leaf;
  size_t offset; // Of its value in a round.
  size_t bytes;
  uint64_t cursor;
  size_t sent_bytes; // Of the value at the cursor.
  fy_claim *first_claim;
  fy_claim *last_claim;
} fy_channel;

// The channels of one direction, sorted by ID.
typedef struct fy_channel_list {
  const char *role;
  fy_channel *channels;
  size_t count;
} fy_channel_list;

struct ferry_channels {
  ferry_device *device;
  ferry_call_site *site;
  ferry_region *regions; // Scratch for the thread that is calling the function.
  size_t round_bytes;
  size_t capacity;
  fy_signal changed;

  fy_mutex mutex; // Guards what follows, with the channels' cursors and the rounds' counts.
  fy_channel_list operands;
  fy_channel_list results;
  uint64_t opened; // Rounds, counted from the start.
  uint64_t called;
  uint64_t wanted; // How many rounds receivers have asked for.
  bool is_calling;
  ferry_cancel closed; // Holds the reason.
  fy_round *ring[];
};

// Finds the channel with this ID, and checks the size that the sender or receiver expects.
FERRY_CHECKED ferry_error *fy_channel_find(const fy_channel_list *which, int64_t id,
                                           size_t total_bytes, fy_channel **out_channel);

// Accepts null.
void fy_round_free(fy_round *round);

#endif
