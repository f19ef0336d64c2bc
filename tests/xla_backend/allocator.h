// XLA's plain device allocator, under the name that the linked XLA has for it.
#ifndef FERRY_TESTS_XLA_BACKEND_ALLOCATOR_H
#define FERRY_TESTS_XLA_BACKEND_ALLOCATOR_H

#include "adapters/xla/compat.h"

#if FERRY_XLA_IS_CURRENT
#include "xla/stream_executor/stream_executor_address_allocator.h"
#else
#include "xla/stream_executor/stream_executor_memory_allocator.h"
#endif

namespace ferry::test {

#if FERRY_XLA_IS_CURRENT
using Allocator = se::StreamExecutorAddressAllocator;
#else
using Allocator = se::StreamExecutorMemoryAllocator;
#endif

} // namespace ferry::test

#endif
