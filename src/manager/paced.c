#include "manager/paced.h"

#include "base/numbers.h"
#include "manager/fence.h"

// A link of 55 GB/s takes 19 us for a piece. The other three keep it busy while the thread wakes.
#define PIECE_BYTES FY_MIB
#define PIECES_IN_FLIGHT 4

// Queues the list's first piece, and takes that off the list.
static ferry_error *queue_piece(fy_stream_lease *lease, fy_direction direction, fy_copy **next,
                                const fy_copy *end) {
  fy_copy *first = *next;
  if (first->bytes > PIECE_BYTES) {
    fy_copy piece = {first->destination, first->source, PIECE_BYTES};
    *first = (fy_copy){(char *)piece.destination + PIECE_BYTES,
                       (const char *)piece.source + PIECE_BYTES, first->bytes - PIECE_BYTES};
    return fy_stream_copy(lease->device, lease->stream, direction, &piece, 1);
  }
  for (size_t bytes = 0; *next < end && (bytes += (*next)->bytes) <= PIECE_BYTES;) {
    ++*next;
  }
  return fy_stream_copy(lease->device, lease->stream, direction, first, (size_t)(*next - first));
}

ferry_error *fy_copy_paced(fy_stream_lease *lease, fy_direction direction, fy_copy *copies,
                           size_t count) {
  fy_fence *fences[PIECES_IN_FLIGHT] = {NULL};
  const fy_copy *end = copies + count;
  ferry_error *error = NULL;
  size_t piece = 0;
  for (; error == NULL && copies < end; piece++) {
    fy_fence **fence = &fences[piece % PIECES_IN_FLIGHT];
    error = fy_fence_wait(*fence);
    *fence = NULL;
    error = error ? error : queue_piece(lease, direction, &copies, end);
    error = error ? fy_stream_lease_abandon(lease, error) : fy_fence_record(lease, true, fence);
  }
  // The newest fence stands for the others.
  fy_fence **newest = &fences[(piece + PIECES_IN_FLIGHT - 1) % PIECES_IN_FLIGHT];
  error = fy_error_first(error, fy_fence_wait(*newest));
  *newest = NULL;
  for (size_t i = 0; i < PIECES_IN_FLIGHT; i++) {
    fy_fence_release(fences[i]);
  }
  return error;
}
