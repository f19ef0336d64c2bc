#include "transfer/pipeline.h"

#include "base/parallel.h"

enum {
  MIN_CHUNK_BYTES = 4 << 10,
  MIN_ALIGNED_PIECE_BYTES = 256, // Smaller pieces gain nothing from starting on a cache line.
};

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

size_t fy_staging_bytes(const fy_plan *plan) {
  size_t used = 0;
  for (const fy_segment *segment = plan->segments; segment < plan->segments + plan->count;
       segment++) {
    if (fy_segment_is_staged(segment)) {
      used = place(segment, used) + segment->bytes;
    }
  }
  return used;
}

size_t fy_staging_bytes_for_shape(const ferry_shape *shape) {
  size_t sizes_bytes = shape->dynamic_leaf_count > 0 ? shape->dim_count * sizeof(int32_t) : 0;
  size_t segments = shape->leaf_count + shape->dynamic_leaf_count;
  return shape->total_packed_bytes + sizes_bytes + segments * FY_MAX_JOIN_GAP;
}

size_t fy_chunk_bytes(const ferry_device *device, size_t staging_bytes) {
  // With a small pinned limit, chunks shrink so that they still fit in pinned memory.
  size_t share = device->manager->pinned_limit_bytes / 4 / MIN_CHUNK_BYTES * MIN_CHUNK_BYTES;
  size_t most = fy_min(FY_CHUNK_BYTES, fy_max(share, MIN_CHUNK_BYTES));
  return fy_min(most, fy_align_up(staging_bytes, FY_LAYOUT_GRANULE));
}

ferry_error *fy_pipeline_acquire(fy_pipeline *pipeline, ferry_device *device, size_t staging_bytes,
                                 fy_reservation *reservation, fy_allocation *allocation) {
  size_t chunk_bytes = fy_chunk_bytes(device, staging_bytes);
  pipeline->chunk_bytes = chunk_bytes;
  pipeline->chunk_count = 1;
  if (staging_bytes == 0) {
    return NULL;
  }
  fy_parallel_prefer_node(device->context->numa_node);
  ferry_block *block;
  FY_TRY(reservation ? fy_reservation_acquire(reservation, allocation, chunk_bytes, &block)
                     : fy_pinned_acquire(device, chunk_bytes, &block));
  fy_pool *pool = fy_block_pool(block);
  pipeline->chunks[0].block = block;
  size_t wanted = fy_min(FY_MAX_CHUNKS, (staging_bytes - 1) / chunk_bytes + 1);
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

// Cuts the next piece for a chunk filled up to `used`, and advances `cursor` and `used`. False when
// the chunk is full or the plan is done. A download repeats the same cuts to take the chunk apart.
static bool cut_piece(const fy_pipeline *pipeline, fy_cursor *cursor, size_t *used,
                      piece *out_piece) {
  if (cursor->segment == pipeline->plan->count) {
    return false;
  }
  const fy_segment *segment = &pipeline->plan->segments[cursor->segment];
  piece cut = {.segment = segment, .offset = cursor->offset};
  cut.bytes = segment->bytes - cursor->offset;
  if (fy_segment_is_staged(segment)) {
    cut.staged_at = place(segment, *used);
    cut.joins_previous = segment->joins_previous && *used > 0;
    size_t room = pipeline->chunk_bytes - fy_min(cut.staged_at, pipeline->chunk_bytes);
    if (cut.bytes > room) {
      cut.bytes = room - room % FY_LAYOUT_GRANULE;
    }
    if (cut.bytes == 0) {
      return false;
    }
    *used = cut.staged_at + cut.bytes;
  }
  cursor->offset += cut.bytes;
  if (cursor->offset == segment->bytes) {
    *cursor = (fy_cursor){.segment = cursor->segment + 1};
  }
  *out_piece = cut;
  return true;
}

static char *host_side(const fy_chunk *chunk, const piece *cut) {
  return fy_segment_is_staged(cut->segment)
             ? (char *)ferry_block_data(chunk->block) + cut->staged_at
             : cut->segment->host;
}

static fy_chunk *chunk_at(fy_pipeline *pipeline, size_t index) {
  return &pipeline->chunks[index % pipeline->chunk_count];
}

static ferry_error *queue_pieces(fy_pipeline *pipeline, fy_chunk *chunk, fy_stream_lease *lease,
                                 fy_direction direction) {
  ferry_device *device = lease->device;
  bool uploads = direction == FY_HOST_TO_DEVICE;
  fy_copy *copies = pipeline->plan->copies;
  size_t count = 0;
  size_t used = 0;
  for (piece cut; cut_piece(pipeline, &pipeline->next, &used, &cut);) {
    char *on_device = cut.segment->device + cut.offset;
    if (cut.segment->kind == FY_SEGMENT_ZEROS) {
      FY_TRY(device->driver->fill(device->context, lease->stream, on_device, 0, cut.bytes));
      continue;
    }
    char *on_host = host_side(chunk, &cut);
    if (uploads && fy_segment_is_staged(cut.segment)) {
      fy_segment_encode(cut.segment, cut.offset, cut.bytes, on_host);
    }
    if (cut.joins_previous) {
      copies[count - 1].bytes += gap_before(cut.segment) + cut.bytes;
    } else {
      copies[count++] = uploads ? (fy_copy){on_device, on_host, cut.bytes}
                                : (fy_copy){on_host, on_device, cut.bytes};
    }
  }
  return fy_stream_copy(device, lease->stream, direction, copies, count);
}

static ferry_error *queue_chunk(fy_pipeline *pipeline, fy_stream_lease *lease,
                                fy_direction direction) {
  fy_chunk *chunk = chunk_at(pipeline, pipeline->queued);
  chunk->start = pipeline->next;
  ferry_error *error = queue_pieces(pipeline, chunk, lease, direction);
  if (error != NULL) {
    return fy_stream_lease_abandon(lease, error);
  }
  FY_TRY(fy_fence_record(lease, pipeline->sleeps, &chunk->fence));
  pipeline->queued++;
  return NULL;
}

static ferry_error *retire_oldest(fy_pipeline *pipeline) {
  return fy_fence_wait(chunk_at(pipeline, pipeline->retired++)->fence);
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

static void begin(fy_pipeline *pipeline, fy_plan *plan) {
  pipeline->plan = plan;
  pipeline->next = (fy_cursor){0};
  pipeline->queued = 0;
  pipeline->retired = 0;
}

ferry_error *fy_pipeline_send(fy_pipeline *pipeline, fy_plan *plan, fy_stream_lease *lease) {
  begin(pipeline, plan);
  ferry_error *error = NULL;
  do {
    if (is_ring_full(pipeline)) {
      error = retire_oldest(pipeline);
    }
    if (error == NULL) {
      error = queue_chunk(pipeline, lease, FY_HOST_TO_DEVICE);
    }
  } while (error == NULL && has_more(pipeline));
  return abandon(pipeline, error);
}

fy_fence *fy_pipeline_last_fence(const fy_pipeline *pipeline) {
  return pipeline->chunks[(pipeline->queued - 1) % pipeline->chunk_count].fence;
}

ferry_error *fy_pipeline_await(fy_pipeline *pipeline) {
  ferry_error *error = fy_fence_wait(fy_pipeline_last_fence(pipeline));
  for (pipeline->queued--; pipeline->retired < pipeline->queued; pipeline->retired++) {
    fy_fence_release(chunk_at(pipeline, pipeline->retired)->fence);
  }
  return error;
}

ferry_error *fy_pipeline_request(fy_pipeline *pipeline, fy_plan *plan, fy_stream_lease *lease) {
  begin(pipeline, plan);
  ferry_error *error = NULL;
  do {
    error = queue_chunk(pipeline, lease, FY_DEVICE_TO_HOST);
  } while (error == NULL && has_more(pipeline) && !is_ring_full(pipeline));
  return abandon(pipeline, error);
}

static ferry_error *receive_chunks(fy_pipeline *pipeline, ferry_device *device,
                                   fy_stream_lease *lease) {
  while (pipeline->retired < pipeline->queued) {
    const fy_chunk *chunk = chunk_at(pipeline, pipeline->retired);
    FY_TRY(retire_oldest(pipeline));
    fy_cursor cursor = chunk->start;
    size_t used = 0;
    for (piece cut; cut_piece(pipeline, &cursor, &used, &cut);) {
      if (fy_segment_is_staged(cut.segment)) {
        fy_segment_decode(cut.segment, cut.offset, cut.bytes, host_side(chunk, &cut));
      }
    }
    if (has_more(pipeline)) {
      if (lease->lane == NULL) {
        FY_TRY(fy_stream_lease_open(device, NULL, FY_DEVICE_TO_HOST, lease));
      }
      FY_TRY(queue_chunk(pipeline, lease, FY_DEVICE_TO_HOST));
    }
  }
  return NULL;
}

ferry_error *fy_pipeline_receive(fy_pipeline *pipeline, ferry_device *device) {
  fy_stream_lease lease = {0};
  ferry_error *error = abandon(pipeline, receive_chunks(pipeline, device, &lease));
  fy_stream_lease_close(&lease);
  return error;
}
