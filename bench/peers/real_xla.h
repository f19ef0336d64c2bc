// Finds real XLA, which is large and optional, when a benchmark first wants it.
#ifndef FERRY_BENCH_PEERS_REAL_XLA_H
#define FERRY_BENCH_PEERS_REAL_XLA_H

#include "peers/xla/peers.h"

// Null if its library is not there. A note in the report says which it is.
const xla_peers *real_xla(void);

// Fails with the message of one of its calls, if there is one.
void xla_must(const char *message);

#endif
