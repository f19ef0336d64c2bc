#include "peers/real_xla.h"

#include <dlfcn.h>

#include "report.h"

const xla_peers *real_xla(void) {
  void *library = dlopen("libferry_xla_peers.so", RTLD_NOW | RTLD_LOCAL);
  const xla_peers *peers = library != NULL ? dlsym(library, XLA_PEERS_SYMBOL) : NULL;
  if (peers == NULL) {
    report_note("XLA is left out (%s). scripts/bench builds it.", dlerror());
  } else {
    report_note("XLA is that of TensorFlow %s.", peers->tensorflow_version());
  }
  return peers;
}

void xla_must(const char *message) {
  if (message != NULL) {
    fail("XLA: %s", message);
  }
}
