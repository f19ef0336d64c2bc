// A machine with two NUMA nodes, for any program that links two_sockets.c. It stands in for the
// kernel's memory policies and for sysfs, where the stand-in GPUs alternate between nodes 0 and 1.
#ifndef FERRY_TESTS_PINNED_TWO_SOCKETS_H
#define FERRY_TESTS_PINNED_TWO_SOCKETS_H

#include <stdbool.h>

// The calling thread's preferred node, as numactl would set it, or -1.
extern _Thread_local int preferred_node;

// As in a container whose filter forbids the calls for memory policies.
extern bool refuses_policies;

#endif
