// Moves a plan through a ring of staging chunks, so that the host converts one chunk while the
// device copies the others. Each chunk is one batch of copies and one fence.
//
// A GPU's copy engine serves all streams in order, so a small copy waits behind all that is queued.
// A paced pipeline therefore queues only a little at a time, and cuts direct copies into chunks
// too.
#ifndef FY_TRANSFER_PIPELINE_H
#define FY_TRANSFER_PIPELINE_H

#include "base/numbers.h"
#include "manager/fence.h"
#include "pinned/reservation.h"
#include "transfer/plan.h"

// A chunk takes some 75 µs on a 55 GB/s link, against some 10 µs to submit it and its fence.
#define FY_CHUNK_BYTES (4 * FY_MIB)
#define FY_MAX_CHUNKS 8
// The most that a paced pipeline has queued. With two chunks the link works on one while the thread
// that waited for the other wakes and queues the next.
#define FY_MAX_QUEUED_BYTES (2 * FY_CHUNK_BYTES)

typedef struct fy_cursor {
  size_t segment;
  size_t offset;
} fy_cursor;

typedef struct fy_chunk {
  ferry_block *block;
  fy_fence *fence;
  fy_cursor start;
  size_t bytes; // What it takes across the link, staged or directly.
} fy_chunk;

// Starts zeroed, apart from the two flags that its owner sets.
typedef struct fy_pipeline {
  bool sleeps;   // Passed to fy_fence_record.
  bool may_wait; // Its thread may wait for a chunk merely to pace the next.
  bool is_paced;
  int numa_node;
  fy_plan *plan;
  size_t chunk_bytes;
  size_t chunk_count;
  fy_chunk chunks[FY_MAX_CHUNKS];
  fy_cursor next; // The first byte that is not queued yet.
  size_t queued;  // Chunks queued so far. `retired` counts those that have been waited for.
  size_t retired;
  size_t queued_bytes; // In the chunks that have not been waited for.
} fy_pipeline;

// Enough staging to hold all of a plan at once, and the same for any plan of a shape.
size_t fy_staging_bytes(const fy_plan *plan);
size_t fy_staging_bytes_for_shape(const ferry_shape *shape);

// The size of each chunk when `staging_bytes` pass through a pipeline.
size_t fy_chunk_bytes(const ferry_device *device, size_t staging_bytes);

// Takes as much of `staging_bytes` as the ring holds and the pool can spare, but at least one
// chunk. `direct_bytes` will be copied without staging. With a null `reservation` the chunks come
// from the manager's pool. It may grow a pool, so on a GPU only the host's side may call it.
FERRY_CHECKED ferry_error *fy_pipeline_acquire(fy_pipeline *pipeline, ferry_device *device,
                                               size_t staging_bytes, size_t direct_bytes,
                                               fy_reservation *reservation,
                                               fy_allocation *allocation);

// Nothing may be in flight.
void fy_pipeline_release(fy_pipeline *pipeline);

// After any of the calls below fails, nothing is in flight.

// Queues all of an upload, waiting only to reuse a chunk or to keep the pace.
FERRY_CHECKED ferry_error *fy_pipeline_send(fy_pipeline *pipeline, fy_plan *plan,
                                            fy_stream_lease *lease);

// The fence behind the last chunk.
fy_fence *fy_pipeline_last_fence(const fy_pipeline *pipeline);

// For an owner that has seen the last fence pass.
void fy_pipeline_release_fences(fy_pipeline *pipeline);

// Waits once, for whatever is in flight.
FERRY_CHECKED ferry_error *fy_pipeline_await(fy_pipeline *pipeline);

// Queues as much of a download as the ring holds and the pace allows. It never waits.
FERRY_CHECKED ferry_error *fy_pipeline_request(fy_pipeline *pipeline, fy_plan *plan,
                                               fy_stream_lease *lease);

// Waits for each chunk in turn and hands it to the host. The rest of the download is queued on the
// device's own lane: the first wait has shown that the data is ready, and a borrowed stream may by
// now hold other work, or be gone.
FERRY_CHECKED ferry_error *fy_pipeline_receive(fy_pipeline *pipeline, ferry_device *device);

#endif
