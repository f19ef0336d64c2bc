// Runs a plan from the host to the device.
#ifndef FY_TRANSFER_UPLOAD_H
#define FY_TRANSFER_UPLOAD_H

#include "transfer/completion.h"
#include "transfer/pipeline.h"

typedef struct fy_upload {
  ferry_device *device;
  ferry_stream *stream; // Or null.
  fy_plan *plan;        // Taken by each call below, whatever the outcome. Null: out of memory.
  // Where staging memory comes from, and how. Null: the manager's pool.
  fy_reservation *reservation;
  fy_allocation *allocation;
  bool only_recycles; // The completion only releases memory. This needs a reservation.
} fy_upload;

// Blocks until the bytes are on the device.
FERRY_CHECKED ferry_error *fy_upload_run(fy_upload *upload);

// Queues the whole plan before returning, and so has read every staged segment. With no stream
// it keeps the pace, and so waits for all but the last few chunks. On success it takes
// `completion`, and gives a reference to the fence after the upload unless `out_fence` is null.
FERRY_CHECKED ferry_error *fy_upload_queue(fy_upload *upload, const fy_completion *completion,
                                           fy_fence **out_fence);

// The same, but with no stream it may leave the staging and queueing to a lane's thread.
FERRY_CHECKED ferry_error *fy_upload_start(fy_upload *upload, const fy_completion *completion);

#endif
