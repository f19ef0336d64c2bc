// Blocking transfers on the host platform.
#include <stdlib.h>

#include "base/numa.h"
#include "benchmarks.h"
#include "cargo.h"
#include "peers/plain_copy.h"
#include "peers/real_xla.h"
#include "report.h"

typedef struct xla_transfer {
  const xla_peers *xla;
  xla_peer_transfer *transfer;
  const cargo *load;
} xla_transfer;

static void upload_by_xla(void *context) {
  const xla_transfer *self = context;
  xla_must(self->xla->transfer_upload(self->transfer));
}

static void download_by_xla(void *context) {
  const xla_transfer *self = context;
  xla_must(self->xla->transfer_download(self->transfer));
}

static void push_literal(void *context) {
  const xla_transfer *self = context;
  for (size_t i = 0, bytes; i < self->load->leaves; i++) {
    void *leaf = self->xla->transfer_destination(self->transfer, i, &bytes);
    memcpy(leaf, self->load->destination_views[i].data, bytes);
  }
}

static void pull_literal(void *context) {
  const xla_transfer *self = context;
  for (size_t i = 0, bytes; i < self->load->leaves; i++) {
    const void *leaf = self->xla->transfer_destination(self->transfer, i, &bytes);
    memcpy(self->load->destination_views[i].data, leaf, bytes);
  }
}

static void pull_device_buffer(void *context) {
  download_by_xla(context);
  pull_literal(context);
}

static xla_transfer create_xla_transfer(const xla_peers *xla, const cargo *load) {
  xla_transfer self = {xla, NULL, load};
  size_t capacity = ferry_shape_print(load->shape, NULL, 0) + 1;
  char *text = allocate(capacity);
  ferry_shape_print(load->shape, text, capacity);
  xla_must(xla->transfer_create(XLA_PEER_MANAGER, text, &self.transfer));
  free(text);
  for (size_t i = 0, bytes; i < load->leaves; i++) {
    void *leaf = xla->transfer_source(self.transfer, i, &bytes);
    memcpy(leaf, load->source_views[i].data, bytes);
  }
  return self;
}

static label name_of(const cargo *load, bool uploads) {
  return label_of("%s %s", uploads ? "upload" : "download", cargo_label(load).text);
}

static subject ferry_subject(const char *name, cargo *load, bool uploads, size_t threads) {
  return (subject){name, uploads ? cargo_upload : cargo_download, load,
                   uploads ? cargo_on_device(load) : cargo_on_host(load), .threads = threads};
}

static void compare_with_xla(cargo *ordered, cargo *at_once, xla_transfer *peer, bool uploads) {
  outcome of_xla = cargo_on_host(ordered);
  of_xla.push = push_literal;
  of_xla.pull = uploads ? pull_device_buffer : pull_literal;
  of_xla.context = peer;
  void (*by_xla)(void *) = uploads ? upload_by_xla : download_by_xla;
  subject subjects[] = {
      ferry_subject("ferry", ordered, uploads, 0),
      ferry_subject("ferry, no stream", at_once, uploads, 0),
      {"XLA", peer->xla != NULL ? by_xla : NULL, peer, .outcome = of_xla},
  };
  measure((trial){name_of(ordered, uploads), .bytes = ordered->bytes}, subjects,
          FY_COUNT_OF(subjects));
}

static void compare_small(rig *host, const xla_peers *xla, size_t leaves, size_t leaf_bytes) {
  cargo *ordered = cargo_create(host, leaves, label_of("u8[%zu]", leaf_bytes));
  cargo *at_once = cargo_create(host, leaves, label_of("u8[%zu]", leaf_bytes));
  at_once->stream = NULL;
  xla_transfer peer = xla != NULL ? create_xla_transfer(xla, ordered) : (xla_transfer){0};
  compare_with_xla(ordered, at_once, &peer, true);
  compare_with_xla(ordered, at_once, &peer, false);
  if (xla != NULL) {
    xla->transfer_destroy(peer.transfer);
  }
  cargo_destroy(at_once);
  cargo_destroy(ordered);
}

static void compare_with_memcpy(cargo *load, bool uploads) {
  void *device = load->regions[0].data;
  fy_copy copy = uploads ? (fy_copy){device, load->source, load->bytes}
                         : (fy_copy){load->destination, device, load->bytes};
  subject subjects[] = {
      ferry_subject("ferry", load, uploads, 1),
      ferry_subject("ferry, 2 threads", load, uploads, 2),
      memcpy_subject(&copy),
  };
  if (fy_usable_cpus() < 2) {
    subjects[1].run = NULL;
  }
  label name = name_of(load, uploads);
  measure((trial){name, .bytes = load->bytes}, subjects, FY_COUNT_OF(subjects));
  target_at_least(label_of("%s, 1 thread", name.text), "memcpy",
                  speedup(&subjects[0], &subjects[2]), 1);
  target_at_least(label_of("%s, 2 threads", name.text), "memcpy on 1 thread",
                  speedup(&subjects[1], &subjects[2]), 1);
}

void bench_host(void) {
  const xla_peers *xla = real_xla();
  rig *host = rig_open(FERRY_PLATFORM_HOST, NULL);
  compare_small(host, xla, 1, 4);
  compare_small(host, xla, 1, 4 * FY_KIB);
  compare_small(host, xla, 100, 4 * FY_KIB);

  cargo *large =
      cargo_create(host, 1, label_of("u8[%zu]", (bench_settings.quick ? 2 : 64) * FY_MIB));
  large->stream = NULL;
  compare_with_memcpy(large, true);
  compare_with_memcpy(large, false);
  cargo_destroy(large);
  rig_close(host);
}
