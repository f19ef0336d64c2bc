// XLA's PJRT client on the host platform, with the adapter's classes and with its own.
#include <string.h>

#include "benchmarks.h"
#include "peers/real_xla.h"
#include "report.h"

enum {
  FERRY,
  XLA,
  CLIENTS
};

typedef struct client {
  const xla_peers *xla;
  xla_peer_transfer *transfer;
  int64_t count;
} client;

static void upload(void *context) {
  const client *self = context;
  xla_must(self->xla->transfer_upload(self->transfer));
}

static void download(void *context) {
  const client *self = context;
  xla_must(self->xla->transfer_download(self->transfer));
}

static void read_sizes(void *context) {
  client *self = context;
  xla_must(self->xla->transfer_count_elements(self->transfer, &self->count));
}

// The source's bytes all fit in four bits, so they come back unchanged whatever the type.
static outcome open_client(client *self, xla_peer_route route, const char *shape) {
  xla_must(self->xla->transfer_create(route, shape, &self->transfer));
  outcome result = {.context = self};
  uint8_t *source = self->xla->transfer_source(self->transfer, 0, &result.bytes);
  for (size_t i = 0; i < result.bytes; i++) {
    source[i] = (uint8_t)(i % 251 % 16);
  }
  result.expected = source;
  result.actual = self->xla->transfer_destination(self->transfer, 0, &result.bytes);
  upload(self);
  return result;
}

static void compare(label name, void (*run)(void *), client *clients, const outcome *results) {
  subject subjects[CLIENTS] = {
      {"ferry", run, &clients[FERRY], .outcome = results[FERRY]},
      {"XLA", run, &clients[XLA], .outcome = results[XLA]},
  };
  measure((trial){name, .bytes = results[FERRY].bytes}, subjects, CLIENTS);
  target_at_least(name, "XLA", speedup(&subjects[FERRY], &subjects[XLA]), 1);
}

static void compare_transfers(const xla_peers *xla, const char *name, label shape) {
  client clients[CLIENTS] = {{.xla = xla}, {.xla = xla}};
  outcome results[CLIENTS] = {open_client(&clients[FERRY], XLA_PEER_CLIENT_ON_FERRY, shape.text),
                              open_client(&clients[XLA], XLA_PEER_CLIENT, shape.text)};
  label size = size_label(results[FERRY].bytes);

  // An upload makes a new buffer, which is checked by a download.
  results[FERRY].pull = results[XLA].pull = download;
  compare(label_of("upload %s%s", size.text, name), upload, clients, results);
  results[FERRY].pull = results[XLA].pull = NULL;
  compare(label_of("download %s%s", size.text, name), download, clients, results);

  if (strstr(shape.text, "<=") != NULL) {
    const int64_t count = (int64_t)results[FERRY].bytes;
    for (size_t i = 0; i < CLIENTS; i++) {
      results[i] = (outcome){&clients[i].count, &count, .bytes = sizeof count};
    }
    compare(label_of("read the size"), read_sizes, clients, results);
  }
  for (size_t i = 0; i < CLIENTS; i++) {
    xla->transfer_destroy(clients[i].transfer);
  }
}

void bench_client(void) {
  const xla_peers *xla = real_xla();
  if (xla == NULL) {
    return;
  }
  size_t side = bench_settings.quick ? 512 : 4096;
  compare_transfers(xla, "", label_of("f32[]"));
  compare_transfers(xla, "", label_of("f32[512,512]"));
  compare_transfers(xla, "", label_of("f32[%zu,%zu]", side, 2 * side));
  compare_transfers(xla, ", f32 transposed", label_of("f32[%zu,%zu]{0,1}", side, side));
  compare_transfers(xla, ", bf16 transposed", label_of("bf16[%zu,%zu]{0,1}", side, side));
  compare_transfers(xla, ", int4", label_of("u4[%zu,%zu]{1,0:E(4)}", side, side));
  compare_transfers(xla, ", dynamic", label_of("u8[<=4096]"));
}
