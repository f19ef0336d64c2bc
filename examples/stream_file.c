// Streams a file to the best device and back, in pieces of varying length, and checks every byte.
//
//   stream_file FILE
//
// One thread puts pieces in an infeed. A second plays the compiled program: it reads each piece
// into a dynamically shaped device buffer and writes that to an outfeed. The main thread compares.
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include "ferry/ferry.h"

#define MIB (1024.0 * 1024.0)

enum {
  MAX_PIECE_BYTES = 1 << 20,
  QUEUED_PIECES = 8,
};

typedef struct journey {
  const char *bytes;
  size_t size;
  ferry_device *device;
  ferry_shape *shape;
  ferry_infeed *infeed;
  ferry_outfeed *outfeed;
} journey;

_Noreturn static void quit(const char *subject, const char *cause) {
  (void)fprintf(stderr, "%s: %s\n", subject, cause);
  _Exit(EXIT_FAILURE);
}

static void check(ferry_error *error) {
  if (error != NULL) {
    quit("ferry", ferry_error_message(error));
  }
}

// Whether a call at a feed's reading end got an item rather than the end of the data.
static bool got_item(ferry_error *error) {
  if (ferry_error_code(error) == FERRY_OUT_OF_RANGE) {
    ferry_error_destroy(error);
    return false;
  }
  check(error);
  return true;
}

// Pipes and the like cannot be mapped, so they are first copied to a file that can.
static FILE *spool(FILE *source, const char *path) {
  FILE *copy = tmpfile();
  char block[1 << 16];
  for (size_t count; copy != NULL && (count = fread(block, 1, sizeof block, source)) > 0;) {
    if (fwrite(block, 1, count, copy) != count) {
      break;
    }
  }
  if (copy == NULL || ferror(source) || ferror(copy) || fflush(copy) != 0) {
    quit(path, strerror(errno));
  }
  (void)fclose(source);
  return copy;
}

static bool try_to_map(journey *self, FILE *file) {
  struct stat status;
  self->size = fstat(fileno(file), &status) == 0 ? (size_t)status.st_size : 0;
  self->bytes = mmap(NULL, self->size, PROT_READ, MAP_PRIVATE, fileno(file), 0);
  return self->bytes != MAP_FAILED;
}

static void map_file(journey *self, const char *path) {
  FILE *file = fopen(path, "rb");
  if (file == NULL) {
    quit(path, strerror(errno));
  }
  if (!try_to_map(self, file)) {
    file = spool(file, path);
    if (!try_to_map(self, file) && self->size > 0) {
      quit(path, strerror(errno));
    }
  }
  (void)fclose(file);
}

static ferry_device *best_device(void) {
  static const ferry_platform gpus[] = {FERRY_PLATFORM_CUDA, FERRY_PLATFORM_ROCM};
  ferry_manager *manager = NULL;
  for (size_t i = 0; manager == NULL && i < sizeof gpus / sizeof gpus[0]; i++) {
    ferry_error_destroy(ferry_manager_get(gpus[i], &manager));
  }
  if (manager == NULL) {
    check(ferry_manager_get(FERRY_PLATFORM_HOST, &manager));
  }
  ferry_device *device;
  check(ferry_manager_device(manager, 0, &device));
  return device;
}

static void open_feeds(journey *self) {
  int64_t bound = MAX_PIECE_BYTES;
  ferry_array_options dynamic = {.struct_size = sizeof dynamic, .dynamic_axes = 1};
  check(ferry_shape_create_array(FERRY_TYPE_U8, 1, &bound, &dynamic, &self->shape));
  ferry_infeed_options in = {sizeof in, .shape = self->shape, .capacity_items = QUEUED_PIECES};
  check(ferry_infeed_create(self->device, &in, &self->infeed));
  ferry_outfeed_options out = {sizeof out, .capacity_items = QUEUED_PIECES};
  check(ferry_outfeed_create(self->device, &out, &self->outfeed));
  check(ferry_outfeed_reserve(self->outfeed, self->shape));
}

static void *put_pieces(void *context) {
  journey *self = context;
  size_t longest = self->size / 16 < MAX_PIECE_BYTES ? self->size / 16 + 1 : MAX_PIECE_BYTES;
  unsigned seed = 1;
  for (size_t offset = 0; offset < self->size;) {
    size_t bytes = 1 + (size_t)rand_r(&seed) % longest;
    int64_t length = (int64_t)(bytes < self->size - offset ? bytes : self->size - offset);
    ferry_view piece = {(void *)(self->bytes + offset), FERRY_TYPE_U8, 1, &length, NULL};
    check(ferry_infeed_put(self->infeed, NULL, &piece, 1, FERRY_FOREVER, NULL));
    offset += (size_t)length;
  }
  ferry_infeed_close(self->infeed, NULL);
  return NULL;
}

static void *run_program(void *context) {
  journey *self = context;
  ferry_stream *stream;
  ferry_buffer *buffer;
  check(ferry_stream_create(self->device, &stream));
  check(ferry_buffer_allocate(self->device, self->shape, NULL, &buffer));
  const ferry_region *memory = ferry_buffer_leaves(buffer);
  while (got_item(
      ferry_infeed_read(self->infeed, stream, self->shape, memory, 1, FERRY_FOREVER, NULL))) {
    check(
        ferry_outfeed_write(self->outfeed, stream, self->shape, memory, 1, 0, FERRY_FOREVER, NULL));
  }
  ferry_outfeed_close(self->outfeed, NULL);
  ferry_stream_destroy(self->device, stream);
  ferry_buffer_release(buffer);
  return NULL;
}

// Returns the number of pieces.
static size_t compare_pieces(const journey *self, const char *path) {
  size_t pieces = 0;
  size_t offset = 0;
  ferry_message *message;
  size_t count;
  while (got_item(ferry_outfeed_take(self->outfeed, 1, FERRY_FOREVER, NULL, &message, &count))) {
    const ferry_view *piece = ferry_message_leaves(message);
    size_t bytes = (size_t)piece->dims[0];
    if (bytes > self->size - offset || memcmp(piece->data, self->bytes + offset, bytes) != 0) {
      quit(path, "a piece came back different");
    }
    ferry_message_release(message);
    offset += bytes;
    pieces++;
  }
  if (offset != self->size) {
    quit(path, "only a part came back");
  }
  return pieces;
}

static double now_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void report(const journey *self, size_t pieces, double seconds) {
  ferry_manager *manager = ferry_device_manager(self->device);
  ferry_platform platform = ferry_manager_platform(manager);
  ferry_pinned_stats pool = {.struct_size = sizeof pool};
  check(ferry_pinned_get_stats(manager, &pool));
  printf("platform     %s (%s)%s\n", ferry_platform_name(platform), ferry_device_name(self->device),
         platform == FERRY_PLATFORM_HOST ? ": no GPU, so no DMA is involved" : "");
  printf("round trip   %zu bytes in %zu pieces, identical to the file\n", self->size, pieces);
  printf("throughput   %.1f MiB/s each way\n", (double)self->size / MIB / seconds);
  printf("pinned pool  %.1f MiB at its peak, of %.0f MiB allowed; %" PRIu64
         " driver allocations, %" PRIu64 " fallbacks to unpinned memory\n",
         (double)pool.peak_reserved_bytes / MIB, (double)pool.limit_bytes / MIB,
         pool.driver_allocations, pool.fallbacks);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    quit("usage", "stream_file FILE");
  }
  journey self = {0};
  map_file(&self, argv[1]);
  self.device = best_device();
  open_feeds(&self);

  double start = now_seconds();
  pthread_t producer;
  pthread_t program;
  if (pthread_create(&producer, NULL, put_pieces, &self) != 0 ||
      pthread_create(&program, NULL, run_program, &self) != 0) {
    quit("stream_file", "cannot start a thread");
  }
  size_t pieces = compare_pieces(&self, argv[1]);
  pthread_join(producer, NULL);
  pthread_join(program, NULL);
  report(&self, pieces, now_seconds() - start);

  ferry_outfeed_release(self.outfeed);
  ferry_infeed_release(self.infeed);
  ferry_shape_release(self.shape);
  return EXIT_SUCCESS;
}
