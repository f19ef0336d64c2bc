// Sub-byte transfers on the host platform, on one thread. Rates count the host's byte for each
// element, and memcpy copies that many.
#include <stdlib.h>

#include "benchmarks.h"
#include "cargo.h"
#include "peers/plain_copy.h"
#include "peers/real_xla.h"
#include "report.h"

enum {
  FERRY,
  XLA,
  MEMCPY,
  SUBJECTS
};

typedef struct packing {
  const xla_peers *xla;
  cargo *load;
  int bits;
} packing;

static void pack_by_xla(void *context) {
  const packing *self = context;
  self->xla->pack(self->bits, self->load->source, self->load->bytes, self->load->regions[0].data);
}

static void unpack_by_xla(void *context) {
  const packing *self = context;
  self->xla->unpack(self->bits, self->load->regions[0].data, self->load->bytes,
                    self->load->destination);
}

// Brings the source's elements into range, and returns them packed with the first in the low bits.
static uint8_t *mask_and_pack(cargo *load, size_t bits) {
  uint8_t *packed = allocate(load->bytes * bits / 8);
  for (size_t i = 0; i < load->bytes; i++) {
    load->source[i] &= (uint8_t)((1U << bits) - 1);
    packed[i * bits / 8] |= (uint8_t)(load->source[i] << (i * bits % 8));
  }
  return packed;
}

static void compare(packing *job, const char *verb, void (*by_ferry)(void *),
                    void (*by_xla)(void *), outcome result) {
  cargo *load = job->load;
  fy_copy copy = {load->destination, load->source, load->bytes};
  subject subjects[SUBJECTS] = {
      {"ferry", by_ferry, load, result, .threads = 1},
      {"XLA", job->xla != NULL ? by_xla : NULL, job, .outcome = result},
      memcpy_subject(&copy),
  };
  label name = label_of("%s int%d, %s", verb, job->bits, cargo_label(load).text);
  measure((trial){name, .bytes = load->bytes}, subjects, SUBJECTS);

  // Either will do: nothing can be much faster than a peer that runs at the speed of memory.
  double against_xla = speedup(&subjects[FERRY], &subjects[XLA]);
  double against_memcpy = speedup(&subjects[FERRY], &subjects[MEMCPY]);
  if (against_xla >= 1.2 || against_memcpy < 0.9) {
    target_at_least(name, "XLA", against_xla, 1.2);
  } else {
    target_at_least(name, "memcpy", against_memcpy, 0.9);
  }
}

void bench_packing(void) {
  static const size_t sizes[] = {256 * FY_KIB, 4 * FY_MIB, 64 * FY_MIB};
  const xla_peers *xla = real_xla();
  rig *host = rig_open(FERRY_PLATFORM_HOST, NULL);
  for (size_t bits = 4; bits >= 2; bits /= 2) {
    for (size_t i = 0; i < (bench_settings.quick ? 1 : FY_COUNT_OF(sizes)); i++) {
      cargo *load = cargo_create(host, 1, label_of("u%zu[%zu]{0:E(%zu)}", bits, sizes[i], bits));
      load->stream = NULL;
      uint8_t *packed = mask_and_pack(load, bits);
      packing job = {xla, load, (int)bits};
      compare(&job, "pack", cargo_upload, pack_by_xla,
              (outcome){load->regions[0].data, packed, .bytes = sizes[i] * bits / 8});
      compare(&job, "unpack", cargo_download, unpack_by_xla, cargo_on_host(load));
      free(packed);
      cargo_destroy(load);
    }
  }
  rig_close(host);
}
