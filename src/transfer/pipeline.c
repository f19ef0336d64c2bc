#include "transfer/pipeline.h"

#include "base/parallel.h"

enum {
  MIN_CHUNK_BYTES = 4 << 10,
  MIN_ALIGNED_PIECE_BYTES = 256, // Smaller pieces gain nothing from starting on a cache line.
  DIRECT_CUT_ALIGNMENT = 4 << 10,
};

// From this size on, staging is split so that the device can start before the host has ended. Each
// chunk costs a submission and a fence, so there are only a few.
#define MIN_SPLIT_BYTES (512 * FY_KIB)
#define MIN_QUARTERED_BYTES FY_MIB
// Where a chunk ends, alignment can waste a little. Without this a plan could need one chunk more
// than it was given, and so wait for the first.
#define CUT_SLACK_BYTES (2 * (size_t)FY_MAX_JOIN_GAP * FY_MAX_CHUNKS)

// The part of a segment that lies in one chunk.
typedef struct piece {
  const fy_segment *segment;
  size_t offset;
  size_t bytes;
  size_t staged_at;
  bool joins_previous;
} piece;

static size_t gap_before(const fy_segment *segment) {
  return (size_t)(segment->device - segment[-1].device) - segment[-1].bytes;
}

// Where a staged segment goes in a chunk that is filled up to `used`.
static size_t place(const fy_segment *segment, size_t used) {
  if (segment->joins_previous && used > 0) {
    return used + gap_before(segment);
  }
  return fy_align_up(used, segment->bytes >= MIN_ALIGNED_PIECE_BYTES ? FY_CACHE_LINE : 4);
}

static size_t with_slack(size_t staging_bytes, size_t segments) {
  return staging_bytes + (segments > 1 && staging_bytes >= MIN_SPLIT_BYTES ? CUT_SLACK_BYTES : 0);
}

size_t fy_staging_bytes(const fy_plan *plan) {
  size_t used = 0;
  for (const fy_segment *segment = plan->segments; segment < plan->segments + plan->count;
       segment++) {
    if (fy_segment_is_staged(segment)) {
      used = place(segment, used) + segment->bytes;
    }
  }
  return with_slack(used, plan->count);
}

size_t fy_staging_bytes_for_shape(const ferry_shape *shape) {
  size_t sizes_bytes = shape->dynamic_leaf_count > 0 ? shape->dim_count * sizeof(int32_t) : 0;
  size_t segments = shape->leaf_count + shape->dynamic_leaf_count;
  return with_slack(shape->total_packed_bytes + sizes_bytes + segments * FY_MAX_JOIN_GAP, segments);
}

size_t fy_chunk_bytes(const ferry_device *device, size_t staging_bytes) {
  // With a small pinned limit, chunks shrink so that they still fit in pinned memory.
  size_t share = device->manager->pinned_limit_bytes / 4 / MIN_CHUNK_BYTES * MIN_CHUNK_BYTES;
  size_t most = fy_min(FY_CHUNK_BYTES, fy_max(share, MIN_CHUNK_BYTES));
  if (staging_bytes < MIN_SPLIT_BYTES) {
    return fy_min(most, fy_align_up(staging_bytes, FY_LAYOUT_GRANULE));
  }
  size_t chunks = staging_bytes < MIN_QUARTERED_BYTES ? 2 : 4;
  return fy_min(most, fy_align_up((staging_bytes - 1) / chunks + 1, MIN_CHUNK_BYTES));
}

static size_t count_chunks(const fy_pipeline *pipeline, size_t staging_bytes, size_t direct_bytes) {
  size_t chunks = staging_bytes > 0 ? (staging_bytes - 1) / pipeline->chunk_bytes + 1 : 1;
  if (!pipeline->is_paced) {
    return fy_min(chunks, FY_MAX_CHUNKS);
  }
  if (direct_bytes > 0) {
    chunks += (direct_bytes + staging_bytes - 1) / FY_CHUNK_BYTES;
  }
  // More than may be queued, and one for the host to work on, would lie idle.
  size_t load_bytes = staging_bytes > 0 ? pipeline->chunk_bytes : FY_CHUNK_BYTES;
  return fy_min(chunks, fy_min(FY_MAX_QUEUED_BYTES / load_bytes + 1, FY_MAX_CHUNKS));
}

ferry_error *fy_pipeline_acquire(fy_pipeline *pipeline, ferry_device *device, size_t staging_bytes,
                                 size_t direct_bytes, fy_reservation *reservation,
                                 fy_allocation *allocation) {
  size_t chunk_bytes = fy_chunk_bytes(device, staging_bytes);
  pipeline->chunk_bytes = chunk_bytes;
  pipeline->numa_node = device->context->numa_node;
  // The host platform has no copy engine for streams to share.
  pipeline->is_paced = pipeline->may_wait && !device->driver->capabilities.cpu_addresses_memory;
  size_t wanted = count_chunks(pipeline, staging_bytes, direct_bytes);
  if (staging_bytes == 0) {
    pipeline->chunk_count = wanted;
    return NULL;
  }
  ferry_block *block;
  FY_TRY(reservation ? fy_reservation_acquire(reservation, allocation, chunk_bytes, &block)
                     : fy_pinned_acquire(device, chunk_bytes, &block));
  fy_pool *pool = fy_block_pool(block);
  pipeline->chunks[0].block = block;
  pipeline->chunk_count = 1;
  while (pipeline->chunk_count < wanted &&
         (block = fy_pool_acquire_or_null(pool, chunk_bytes, FY_POOL_MAY_GROW)) != NULL) {
    pipeline->chunks[pipeline->chunk_count++].block = block;
  }
  return NULL;
}

void fy_pipeline_release(fy_pipeline *pipeline) {
  for (size_t i = 0; i < pipeline->chunk_count; i++) {
    ferry_block_release(pipeline->chunks[i].block);
  }
  pipeline->chunk_count = 0;
}

// How far a walk through one chunk's pieces has come.
typedef struct chunk_walk {
  fy_cursor cursor;
  size_t staged_bytes;
  size_t direct_bytes;
} chunk_walk;

// Cuts a chunk's next piece. False when the chunk is full or the plan is done. Each walk from the
// same start makes the same cuts.
static bool cut_piece(const fy_pipeline *pipeline, chunk_walk *walk, piece *out_piece) {
  fy_cursor *cursor = &walk->cursor;
  if (cursor->segment == pipeline->plan->count) {
    return false;
  }
  const fy_segment *segment = &pipeline->plan->segments[cursor->segment];
  piece cut = {.segment = segment, .offset = cursor->offset};
  cut.bytes = segment->bytes - cursor->offset;
  size_t most_bytes = pipeline->is_paced ? FY_CHUNK_BYTES - walk->direct_bytes : SIZE_MAX;
  if (fy_segment_is_staged(segment)) {
    cut.staged_at = place(segment, walk->staged_bytes);
    cut.joins_previous = segment->joins_previous && walk->staged_bytes > 0;
    size_t end = fy_min(pipeline->chunk_bytes, most_bytes);
    size_t room = end - fy_min(cut.staged_at, end);
    cut.bytes = cut.bytes > room ? room - room % FY_LAYOUT_GRANULE : cut.bytes;
    walk->staged_bytes = cut.bytes > 0 ? cut.staged_at + cut.bytes : walk->staged_bytes;
  } else if (segment->kind == FY_SEGMENT_PINNED) {
    size_t room = most_bytes - walk->staged_bytes;
    cut.bytes = cut.bytes > room ? room - room % DIRECT_CUT_ALIGNMENT : cut.bytes;
    walk->direct_bytes += cut.bytes;
  }
  cursor->offset += cut.bytes;
  if (cursor->offset == segment->bytes) {
    *cursor = (fy_cursor){.segment = cursor->segment + 1};
  }
  *out_piece = cut;
  return cut.bytes > 0;
}

static char *host_side(const fy_chunk *chunk, const piece *cut) {
  return fy_segment_is_staged(cut->segment)
             ? (char *)ferry_block_data(chunk->block) + cut->staged_at
             : cut->segment->host + cut->offset;
}

static fy_chunk *chunk_at(fy_pipeline *pipeline, size_t index) {
  return &pipeline->chunks[index % pipeline->chunk_count];
}

// Does the host's part for a chunk: fills it for an upload, or empties it after a download. Returns
// how many bytes the chunk takes across the link.
static size_t convert_chunk(const fy_pipeline *pipeline, const fy_chunk *chunk,
                            fy_direction direction) {
  int previous_node = fy_parallel_prefer_node(pipeline->numa_node);
  fy_batch batch;
  fy_batch_begin(&batch, pipeline->plan->host_bytes);
  batch.whole_bytes = pipeline->plan->host_bytes;
  chunk_walk walk = {.cursor = chunk->start};
  for (piece cut; cut_piece(pipeline, &walk, &cut);) {
    if (!fy_segment_is_staged(cut.segment)) {
      continue;
    }
    if (direction == FY_HOST_TO_DEVICE) {
      fy_segment_encode(&batch, cut.segment, cut.offset, cut.bytes, host_side(chunk, &cut));
    } else {
      fy_segment_decode(&batch, cut.segment, cut.offset, cut.bytes, host_side(chunk, &cut));
    }
  }
  fy_batch_finish(&batch);
  fy_parallel_prefer_node(previous_node);
  return walk.staged_bytes + walk.direct_bytes;
}

static ferry_error *queue_pieces(fy_pipeline *pipeline, fy_chunk *chunk, fy_stream_lease *lease,
                                 fy_direction direction) {
  ferry_device *device = lease->device;
  fy_copy *copies = pipeline->plan->copies;
  size_t count = 0;
  chunk_walk walk = {.cursor = chunk->start};
  for (piece cut; cut_piece(pipeline, &walk, &cut);) {
    char *on_device = cut.segment->device + cut.offset;
    if (cut.segment->kind == FY_SEGMENT_ZEROS) {
      FY_TRY(device->driver->fill(device->context, lease->stream, on_device, 0, cut.bytes));
    } else if (cut.joins_previous) {
      copies[count - 1].bytes += gap_before(cut.segment) + cut.bytes;
    } else if (direction == FY_HOST_TO_DEVICE) {
      copies[count++] = (fy_copy){on_device, host_side(chunk, &cut), cut.bytes};
    } else {
      copies[count++] = (fy_copy){host_side(chunk, &cut), on_device, cut.bytes};
    }
  }
  pipeline->next = walk.cursor;
  chunk->bytes = walk.staged_bytes + walk.direct_bytes;
  return fy_stream_copy(device, lease->stream, direction, copies, count);
}

// The ring must have a free chunk.
static fy_chunk *open_chunk(fy_pipeline *pipeline) {
  fy_chunk *chunk = chunk_at(pipeline, pipeline->queued);
  chunk->start = pipeline->next;
  return chunk;
}

static ferry_error *queue_chunk(fy_pipeline *pipeline, fy_chunk *chunk, fy_stream_lease *lease,
                                fy_direction direction) {
  ferry_error *error = queue_pieces(pipeline, chunk, lease, direction);
  if (error != NULL) {
    return fy_stream_lease_abandon(lease, error);
  }
  FY_TRY(fy_fence_record(lease, pipeline->sleeps, &chunk->fence));
  pipeline->queued++;
  pipeline->queued_bytes += chunk->bytes;
  return NULL;
}

static ferry_error *retire_oldest(fy_pipeline *pipeline) {
  const fy_chunk *chunk = chunk_at(pipeline, pipeline->retired++);
  pipeline->queued_bytes -= chunk->bytes;
  return fy_fence_wait(chunk->fence);
}

// A download's chunks may be on two streams, so each is waited for.
static ferry_error *abandon(fy_pipeline *pipeline, ferry_error *error) {
  while (error != NULL && pipeline->retired < pipeline->queued) {
    error = fy_error_first(error, retire_oldest(pipeline));
  }
  return error;
}

static bool has_more(const fy_pipeline *pipeline) {
  return pipeline->next.segment < pipeline->plan->count;
}

static bool is_ring_full(const fy_pipeline *pipeline) {
  return pipeline->queued - pipeline->retired == pipeline->chunk_count;
}

static bool may_queue(const fy_pipeline *pipeline, size_t bytes) {
  return !pipeline->is_paced || pipeline->queued_bytes + bytes <= FY_MAX_QUEUED_BYTES;
}

static void begin(fy_pipeline *pipeline, fy_plan *plan) {
  pipeline->plan = plan;
  pipeline->next = (fy_cursor){0};
  pipeline->queued = 0;
  pipeline->retired = 0;
  pipeline->queued_bytes = 0;
}

static ferry_error *send_chunk(fy_pipeline *pipeline, fy_stream_lease *lease) {
  if (is_ring_full(pipeline)) {
    FY_TRY(retire_oldest(pipeline));
  }
  fy_chunk *chunk = open_chunk(pipeline);
  size_t bytes = convert_chunk(pipeline, chunk, FY_HOST_TO_DEVICE);
  while (!may_queue(pipeline, bytes)) {
    FY_TRY(retire_oldest(pipeline));
  }
  return queue_chunk(pipeline, chunk, lease, FY_HOST_TO_DEVICE);
}

ferry_error *fy_pipeline_send(fy_pipeline *pipeline, fy_plan *plan, fy_stream_lease *lease) {
  begin(pipeline, plan);
  ferry_error *error = NULL;
  do {
    error = send_chunk(pipeline, lease);
  } while (error == NULL && has_more(pipeline));
  return abandon(pipeline, error);
}

fy_fence *fy_pipeline_last_fence(const fy_pipeline *pipeline) {
  return pipeline->chunks[(pipeline->queued - 1) % pipeline->chunk_count].fence;
}

void fy_pipeline_release_fences(fy_pipeline *pipeline) {
  for (; pipeline->retired < pipeline->queued; pipeline->retired++) {
    fy_fence_release(chunk_at(pipeline, pipeline->retired)->fence);
  }
}

ferry_error *fy_pipeline_await(fy_pipeline *pipeline) {
  ferry_error *error = fy_fence_wait(fy_fence_retain(fy_pipeline_last_fence(pipeline)));
  fy_pipeline_release_fences(pipeline);
  return error;
}

// `held` chunks have arrived, but the host has yet to empty them.
static bool may_request(const fy_pipeline *pipeline, size_t held) {
  size_t most_bytes = pipeline->plan->direct_bytes > 0 ? FY_CHUNK_BYTES : pipeline->chunk_bytes;
  return has_more(pipeline) &&
         pipeline->queued - pipeline->retired + held < pipeline->chunk_count &&
         may_queue(pipeline, most_bytes);
}

ferry_error *fy_pipeline_request(fy_pipeline *pipeline, fy_plan *plan, fy_stream_lease *lease) {
  begin(pipeline, plan);
  ferry_error *error = NULL;
  do {
    error = queue_chunk(pipeline, open_chunk(pipeline), lease, FY_DEVICE_TO_HOST);
  } while (error == NULL && may_request(pipeline, 0));
  return abandon(pipeline, error);
}

static ferry_error *request_more(fy_pipeline *pipeline, ferry_device *device,
                                 fy_stream_lease *lease, size_t held) {
  while (may_request(pipeline, held)) {
    if (lease->lane == NULL) {
      FY_TRY(fy_stream_lease_open(device, NULL, FY_DEVICE_TO_HOST, lease));
    }
    FY_TRY(queue_chunk(pipeline, open_chunk(pipeline), lease, FY_DEVICE_TO_HOST));
  }
  return NULL;
}

static ferry_error *receive_chunks(fy_pipeline *pipeline, ferry_device *device,
                                   fy_stream_lease *lease) {
  while (pipeline->retired < pipeline->queued) {
    const fy_chunk *chunk = chunk_at(pipeline, pipeline->retired);
    FY_TRY(retire_oldest(pipeline));
    // The link gets its next chunk first if one is free, and otherwise this one once it is empty.
    FY_TRY(request_more(pipeline, device, lease, 1));
    convert_chunk(pipeline, chunk, FY_DEVICE_TO_HOST);
    FY_TRY(request_more(pipeline, device, lease, 0));
  }
  return NULL;
}

ferry_error *fy_pipeline_receive(fy_pipeline *pipeline, ferry_device *device) {
  fy_stream_lease lease = {0};
  ferry_error *error = abandon(pipeline, receive_chunks(pipeline, device, &lease));
  fy_stream_lease_close(&lease);
  return error;
}
