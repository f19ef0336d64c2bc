// Uploads that change the layout, on the host platform, where that is all the work there is. Every
// subject reads the same ordinary memory and writes the same device buffer.
#include <math.h>
#include <stdlib.h>

#include "base/parallel.h"
#include "benchmarks.h"
#include "cargo.h"
#include "peers/plain_copy.h"
#include "peers/real_xla.h"
#include "report.h"

enum {
  FERRY,
  XLA,
  MEMCPY,
  FERRY_THREADED,
  XLA_THREADED,
  SUBJECTS
};

// The output's axis i is the input's axis permutation[i].
typedef struct relayout {
  const char *name;
  size_t rank;
  int64_t dims[FERRY_MAX_RANK];
  int64_t permutation[FERRY_MAX_RANK];
} relayout;

static const relayout full_cases[] = {
    {"4096x4096", 2, {4096, 4096}, {1, 0}},
    {"4000x3001", 2, {4000, 3001}, {1, 0}},
    {"64x224x224x3 to NCHW", 4, {64, 224, 224, 3}, {0, 3, 1, 2}},
    {"64x3x224x224 to NHWC", 4, {64, 3, 224, 224}, {0, 2, 3, 1}},
};

static const relayout quick_cases[] = {
    {"400x301", 2, {400, 301}, {1, 0}},
    {"4x64x64x3 to NCHW", 4, {4, 64, 64, 3}, {0, 3, 1, 2}},
};

static label shape_of(const relayout *job, size_t element_bytes) {
  label dims = {""};
  label layout = {""};
  for (size_t i = 0; i < job->rank; i++) {
    const char *comma = i > 0 ? "," : "";
    dims = label_of("%s%s%d", dims.text, comma, (int)job->dims[i]);
    layout = label_of("%s%s%d", layout.text, comma, (int)job->permutation[job->rank - 1 - i]);
  }
  return label_of("u%zu[%s]{%s}", 8 * element_bytes, dims.text, layout.text);
}

// The reference, an element at a time. Returns the end of what it wrote.
static uint8_t *permute(const relayout *job, size_t element_bytes, size_t level, uint8_t *to,
                        const uint8_t *from) {
  size_t axis = (size_t)job->permutation[level];
  size_t stride = element_bytes;
  for (size_t minor = axis + 1; minor < job->rank; minor++) {
    stride *= (size_t)job->dims[minor];
  }
  for (int64_t i = 0; i < job->dims[axis]; i++, from += stride) {
    to = level + 1 == job->rank ? mempcpy(to, from, element_bytes)
                                : permute(job, element_bytes, level + 1, to, from);
  }
  return to;
}

typedef struct xla_transposition {
  const xla_peers *xla;
  const cargo *load;
  xla_peer_transpose *plan;
} xla_transposition;

static void transpose_by_xla(void *context) {
  const xla_transposition *self = context;
  self->xla->transpose_execute(self->plan, self->load->source, self->load->regions[0].data);
}

static void compare(rig *host, const xla_peers *xla, const relayout *job, size_t element_bytes,
                    subject subjects[SUBJECTS]) {
  cargo *load = cargo_create(host, 1, shape_of(job, element_bytes));
  load->stream = NULL;
  permute(job, element_bytes, 0, load->destination, load->source);
  outcome result = {load->regions[0].data, load->destination, .bytes = load->bytes};
  fy_copy copy = {load->regions[0].data, load->source, load->bytes};
  subjects[MEMCPY] = memcpy_subject(&copy);

  size_t threads[] = {1, fy_parallel_threads()};
  label names[2][2];
  xla_transposition peers[2] = {{xla, load, NULL}, {xla, load, NULL}};
  for (size_t i = 0; i < (threads[1] > 1 ? 2 : 1); i++) {
    subject *pair = &subjects[i == 0 ? FERRY : FERRY_THREADED];
    names[i][0] = i == 0 ? label_of("ferry") : label_of("ferry, %zu threads", threads[i]);
    names[i][1] = i == 0 ? label_of("XLA") : label_of("XLA, %zu threads", threads[i]);
    pair[FERRY] = (subject){names[i][0].text, cargo_upload, load, result, .threads = threads[i]};
    if (xla != NULL) {
      xla_must(xla->transpose_create(element_bytes, job->rank, job->dims, job->permutation,
                                     (int)threads[i], &peers[i].plan));
      pair[XLA] = (subject){names[i][1].text, transpose_by_xla, &peers[i], .outcome = result};
    }
  }
  measure((trial){label_of("u%zu %s", 8 * element_bytes, job->name), .bytes = load->bytes},
          subjects, SUBJECTS);
  for (size_t i = 0; i < FY_COUNT_OF(peers); i++) {
    if (peers[i].plan != NULL) {
      xla->transpose_destroy(peers[i].plan);
    }
  }
  cargo_destroy(load);
}

// ferry's speed over a peer's, through all the cases.
typedef struct tally {
  double product;
  double least;
  size_t cases;
} tally;

static void add(tally *sum, double ratio) {
  bool is_first = sum->cases++ == 0;
  sum->product = is_first ? ratio : sum->product * ratio;
  sum->least = is_first ? ratio : fmin(sum->least, ratio);
}

static double geometric_mean(const tally *sum) {
  return pow(sum->product, 1 / (double)sum->cases);
}

static void set_targets_against_xla(const tally *sum, const char *threads, double mean) {
  target_at_least(label_of("geometric mean, %s", threads), "XLA", geometric_mean(sum), mean);
  target_at_least(label_of("worst case, %s", threads), "XLA", sum->least, 0.95);
}

void bench_relayout(void) {
  const relayout *cases = bench_settings.quick ? quick_cases : full_cases;
  size_t count = bench_settings.quick ? FY_COUNT_OF(quick_cases) : FY_COUNT_OF(full_cases);
  const xla_peers *xla = real_xla();
  rig *host = rig_open(FERRY_PLATFORM_HOST, NULL);
  tally alone = {0};
  tally threaded = {0};
  tally against_memcpy = {0};
  tally matrices_against_memcpy = {0};
  for (const relayout *job = cases; job < cases + count; job++) {
    for (size_t element_bytes = 1; element_bytes <= 8; element_bytes *= 2) {
      subject subjects[SUBJECTS] = {0};
      compare(host, xla, job, element_bytes, subjects);
      add(&alone, speedup(&subjects[FERRY], &subjects[XLA]));
      add(&threaded, speedup(&subjects[FERRY_THREADED], &subjects[XLA_THREADED]));
      add(&against_memcpy, speedup(&subjects[FERRY], &subjects[MEMCPY]));
      if (job->rank == 2) {
        add(&matrices_against_memcpy, speedup(&subjects[FERRY], &subjects[MEMCPY]));
      }
    }
  }
  rig_close(host);
  set_targets_against_xla(&alone, "1 thread", 2.5);
  set_targets_against_xla(&threaded, label_of("%zu threads", fy_parallel_threads()).text, 2);
  target_at_least(label_of("geometric mean, 1 thread"), "memcpy", geometric_mean(&against_memcpy),
                  0.75);
  target_at_least(label_of("worst 2-D case, 1 thread"), "memcpy", matrices_against_memcpy.least,
                  0.6);
}
