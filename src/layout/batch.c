// The members lie end to end on a line, each as long as its bytes on the host, and the line is cut
// into equal parts. So one part may hold many members, and one member may span many parts.
#include "layout/batch.h"

#include "base/parallel.h"
#include "layout/convert.h"
#include "layout/interleave.h"

typedef struct batch_job {
  const fy_batch *batch;
  size_t parts;
  size_t part_bytes; // The last part may be shorter.
  size_t whole_bytes;
} batch_job;

static size_t start_of(const fy_batch *batch, size_t index) {
  return index > 0 ? batch->members[index - 1].end : 0;
}

// The first member that ends after `position`.
static size_t find_member(const fy_batch *batch, size_t position) {
  size_t low = 0;
  for (size_t high = batch->count; low < high;) {
    size_t middle = (low + high) / 2;
    if (batch->members[middle].end > position) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// Where the boundary at `position` cuts a copy. Two threads should not write one cache line.
static size_t cut_copy(const fy_batch_member *member, size_t start, size_t position) {
  if (position <= start) {
    return 0;
  }
  size_t offset = fy_min(position - start, member->bytes);
  return fy_min(offset + fy_bytes_to_line(member->stretch + offset), member->bytes);
}

static fy_plain_copy copy_share(const batch_job *job, const fy_batch_member *member, size_t start,
                                size_t part) {
  size_t first = cut_copy(member, start, part * job->part_bytes);
  size_t bytes = cut_copy(member, start, (part + 1) * job->part_bytes) - first;
  return (fy_plain_copy){member->stretch + first, member->host + first, bytes};
}

// A conversion cannot be cut at any byte without spoiling its tiles. So it has an equal slice for
// each part whose middle it covers, and if it covers none it goes whole to the part that it ends
// in.
static void convert_share(const batch_job *job, const fy_batch_member *member, size_t start,
                          size_t part) {
  size_t first = (start + job->part_bytes / 2) / job->part_bytes;
  size_t slices = (member->end + job->part_bytes / 2) / job->part_bytes - first;
  if (slices == 0) {
    first = (member->end - 1) / job->part_bytes;
    slices = 1;
  }
  if (part < first || part >= first + slices) {
    return;
  }
  fy_layout layout;
  fy_layout_init(&layout, &member->spec);
  fy_convert_part(
      (fy_conversion){.layout = &layout,
                      .to_image = member->to_image,
                      .streams = fy_bypasses_cache(member->end - start, job->whole_bytes),
                      .host = member->host,
                      .stretch = member->stretch,
                      .offset = member->offset,
                      .bytes = member->bytes,
                      .parts = slices},
      part - first);
}

static void run_part(void *context, size_t part) {
  const batch_job *job = context;
  const fy_batch *batch = job->batch;
  fy_plain_copy interleaved[FY_BATCH_MEMBERS];
  size_t interleaved_count = 0;
  size_t first = part * job->part_bytes;
  for (size_t i = find_member(batch, first);
       i < batch->count && start_of(batch, i) < first + job->part_bytes; i++) {
    if (batch->members[i].spec.element_bits != 0) {
      convert_share(job, &batch->members[i], start_of(batch, i), part);
      continue;
    }
    fy_plain_copy copy = copy_share(job, &batch->members[i], start_of(batch, i), part);
    if (!fy_bypasses_cache(copy.bytes, job->whole_bytes)) {
      fy_copy_cached(copy.to, copy.from, copy.bytes);
    } else if (!fy_gains_from_interleaving(copy.bytes)) {
      if (i + 1 < batch->count) {
        fy_prefetch(batch->members[i + 1].host, 0, FY_STREAM_PREFETCH_BYTES);
      }
      fy_best_kernels()->stream(copy.to, copy.from, copy.bytes);
    } else {
      interleaved[interleaved_count++] = copy;
    }
  }
  if (fy_bypasses_cache(SIZE_MAX, job->whole_bytes)) {
    fy_stream_interleaved(interleaved, interleaved_count);
    fy_best_kernels()->fence();
  }
}

void fy_batch_run(fy_batch *batch) {
  size_t bytes = start_of(batch, batch->count);
  batch->done_bytes += bytes;
  size_t whole_bytes = fy_max(batch->whole_bytes, batch->done_bytes);
  batch_job job = {.batch = batch,
                   .parts = fy_count_parts(bytes, whole_bytes, batch->has_conversion),
                   .whole_bytes = whole_bytes};
  job.part_bytes = (bytes - 1) / job.parts + 1;
  fy_parallel_run(job.parts, run_part, &job);
  batch->count = 0;
  batch->has_conversion = false;
}

static fy_batch_member *add_member(fy_batch *batch, size_t host_bytes) {
  if (batch->count == FY_BATCH_MEMBERS) {
    fy_batch_run(batch);
  }
  fy_batch_member *member = &batch->members[batch->count];
  member->end = start_of(batch, batch->count++) + host_bytes;
  return member;
}

void fy_batch_list_copy(fy_batch *batch, void *destination, const void *source, size_t bytes) {
  fy_batch_member *member = add_member(batch, bytes);
  member->host = (uint8_t *)source;
  member->stretch = destination;
  member->bytes = bytes;
  member->spec.element_bits = 0;
}

static void add_conversion(fy_batch *batch, const fy_layout_spec *spec, bool to_image,
                           uint8_t *host, size_t offset, size_t bytes, uint8_t *stretch) {
  fy_layout layout;
  fy_layout_init(&layout, spec);
  size_t host_bytes = fy_host_bytes_for(spec->element_bits, bytes);
  if (layout.is_memcpy) {
    fy_batch_copy(batch, to_image ? stretch : host + offset, to_image ? host + offset : stretch,
                  bytes);
  } else if (host_bytes >= batch->min_listed_bytes) {
    fy_batch_member *member = add_member(batch, host_bytes);
    *member = (fy_batch_member){host, stretch, offset, bytes, member->end, to_image, *spec};
    batch->has_conversion = true;
  } else if (to_image) {
    fy_layout_gather(&layout, host, offset, bytes, stretch);
  } else {
    fy_layout_scatter(&layout, host, offset, bytes, stretch);
  }
}

void fy_batch_gather(fy_batch *batch, const fy_layout_spec *spec, const void *host, size_t offset,
                     size_t bytes, void *stretch) {
  add_conversion(batch, spec, true, (uint8_t *)host, offset, bytes, stretch);
}

void fy_batch_scatter(fy_batch *batch, const fy_layout_spec *spec, void *host, size_t offset,
                      size_t bytes, const void *stretch) {
  add_conversion(batch, spec, false, host, offset, bytes, (uint8_t *)stretch);
}
