// The benchmarks, each in the file of its name.
#ifndef FERRY_BENCH_BENCHMARKS_H
#define FERRY_BENCH_BENCHMARKS_H

void bench_transfer(void);
void bench_readback(void);
void bench_algorithms(void);
void bench_relayout(void);
void bench_packing(void);
void bench_host(void);
void bench_client(void);
void bench_pool(void);
void bench_queue(void);
void bench_scaling(void);
void bench_trees(void);
void bench_queued(void);
void bench_duplex(void);
void bench_devices(void);
void bench_pinning(void);
void bench_cold(void);

#endif
