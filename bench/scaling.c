// The same job at two sizes, one ten times the other, on the host platform and one thread.
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "benchmarks.h"
#include "cargo.h"
#include "hardware.h"
#include "report.h"

enum {
  FACTOR = 10,
  MOST_COST = 12,
  ITEM_BYTES = 64,
};

// Each job takes the cargo's source to its destination, and makes all it needs on the way.
typedef struct workload {
  const char *name;
  size_t size;
  cargo *(*create)(rig *host, size_t size);
  void (*run)(void *load);
} workload;

static cargo *create_leaves(rig *host, size_t leaves) {
  return cargo_create(host, leaves, label_of("f32[<=8]"));
}

static cargo *create_bytes(rig *host, size_t bytes) {
  return cargo_create(host, 1, label_of("u8[%zu]", bytes));
}

static cargo *create_items(rig *host, size_t items) {
  return cargo_create(host, items, label_of("u8[%d]", ITEM_BYTES));
}

static void round_trip(void *context) {
  const cargo *load = context;
  size_t length = ferry_shape_print(load->shape, NULL, 0);
  char *text = allocate(length + 1);
  ferry_shape_print(load->shape, text, length + 1);
  ferry_shape *shape;
  ferry_buffer *buffer;
  must(ferry_shape_parse(text, length, &shape));
  must(ferry_buffer_allocate(load->rig->device, shape, NULL, &buffer));
  must(ferry_buffer_upload(buffer, load->stream, load->source_views, load->leaves));
  must(ferry_buffer_download(buffer, load->stream, load->destination_views, load->leaves, NULL));
  ferry_buffer_release(buffer);
  ferry_shape_release(shape);
  free(text);
}

// The cargo's leaves are the items, and all are queued at once.
static void fill_and_drain_infeed(void *context) {
  const cargo *load = context;
  const ferry_shape *shape = ferry_shape_leaf(load->shape, 0);
  ferry_infeed_options options = {sizeof options, .shape = shape, .capacity_items = load->leaves};
  ferry_infeed *feed;
  must(ferry_infeed_create(load->rig->device, &options, &feed));
  for (size_t i = 0; i < load->leaves; i++) {
    must(ferry_infeed_put(feed, NULL, &load->source_views[i], 1, 0, NULL));
  }
  for (size_t i = 0; i < load->leaves; i++) {
    ferry_region region = {load->destination_views[i].data, .size_bytes = ITEM_BYTES};
    must(ferry_infeed_read(feed, NULL, shape, &region, 1, 0, NULL));
  }
  ferry_infeed_release(feed);
}

static void fill_and_drain_outfeed(void *context) {
  const cargo *load = context;
  const ferry_shape *shape = ferry_shape_leaf(load->shape, 0);
  ferry_outfeed_options options = {sizeof options, .capacity_items = load->leaves};
  ferry_outfeed *feed;
  must(ferry_outfeed_create(load->rig->device, &options, &feed));
  must(ferry_outfeed_reserve(feed, shape));
  for (size_t i = 0; i < load->leaves; i++) {
    ferry_region region = {load->source_views[i].data, .size_bytes = ITEM_BYTES};
    must(ferry_outfeed_write(feed, NULL, shape, &region, 1, 0, 0, NULL));
  }
  for (size_t i = 0; i < load->leaves; i++) {
    must(ferry_outfeed_get(feed, &load->destination_views[i], 1, NULL, 0, NULL));
  }
  ferry_outfeed_release(feed);
}

static size_t resident_bytes(const char *key) {
  return strtoul(read_setting("/proc/self/status", key).text, NULL, 10) * FY_KIB;
}

static bool reset_resident_peak(void) {
  FILE *file = fopen("/proc/self/clear_refs", "we");
  if (file == NULL) {
    return false;
  }
  bool is_written = fputs("5", file) >= 0;
  return fclose(file) == 0 && is_written;
}

// How far one run raises the resident set, on a manager that has cached nothing. Zero if unknown.
static size_t peak_bytes(const workload *job, const cargo *load) {
  cargo cold = *load;
  cold.rig = rig_open(FERRY_PLATFORM_HOST, NULL);
  cold.stream = cold.rig->stream;
  malloc_trim(0);
  bool is_reset = reset_resident_peak();
  size_t before = resident_bytes("VmRSS");
  job->run(&cold);
  size_t peak = resident_bytes("VmHWM");
  rig_close(cold.rig);
  return is_reset && peak > before ? peak - before : 0;
}

static void compare(const workload *job) {
  size_t size = bench_settings.quick ? job->size / 100 : job->size;
  subject subjects[] = {{.name = "1x"}, {.name = "10x"}};
  rig *host = rig_open(FERRY_PLATFORM_HOST, NULL);
  for (size_t i = 0; i < FY_COUNT_OF(subjects); i++) {
    cargo *load = job->create(host, i == 0 ? size : FACTOR * size);
    subjects[i] = (subject){subjects[i].name,    job->run,     load,
                            cargo_on_host(load), .threads = 1, .peak_bytes = peak_bytes(job, load)};
  }
  label name = label_of("%zu %s", size, job->name);
  measure((trial){.name = name}, subjects, FY_COUNT_OF(subjects));
  target_at_most(label_of("10x the %s, time", job->name), "1x", speedup(&subjects[0], &subjects[1]),
                 MOST_COST);
  if (subjects[0].peak_bytes > 0) {
    target_at_most(label_of("10x the %s, memory", job->name), "1x",
                   (double)subjects[1].peak_bytes / (double)subjects[0].peak_bytes, MOST_COST);
  }
  for (size_t i = 0; i < FY_COUNT_OF(subjects); i++) {
    cargo_destroy(subjects[i].context);
  }
  rig_close(host);
}

void bench_scaling(void) {
  // Even the smaller size outgrows a core's own caches, so that the two are on equal terms.
  static const workload jobs[] = {
      {"leaves", 100000, create_leaves, round_trip},
      {"infeed items", 100000, create_items, fill_and_drain_infeed},
      {"outfeed items", 100000, create_items, fill_and_drain_outfeed},
      {"bytes", 64000000, create_bytes, round_trip},
  };
  // Likewise malloc, which would recycle the smaller job's memory but map the larger one's afresh.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  for (size_t i = 0; i < FY_COUNT_OF(jobs); i++) {
    compare(&jobs[i]);
  }
}
