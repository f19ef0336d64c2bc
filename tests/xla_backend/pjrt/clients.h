// PJRT clients on two of the rig's devices. On a stand-in they are made of the GPU client's parts.
#ifndef FERRY_TESTS_XLA_BACKEND_PJRT_CLIENTS_H
#define FERRY_TESTS_XLA_BACKEND_PJRT_CLIENTS_H

#include <memory>
#include <string>

#include "adapters/xla/pjrt/client.h"

#include "../calls.h"
#include "../rig.h"

namespace ferry::test {

using PjrtBuffer = std::unique_ptr<xla::PjRtBuffer>;
using Semantics = xla::PjRtClient::HostBufferSemantics;

// Which of a client's parts are ferry's.
struct Parts {
  bool allocator;
  bool raw_client;
  bool client;
};
inline constexpr Parts kAllFerrys = {true, true, true};
inline constexpr Parts kAllXlas = {false, false, false};

class Pjrt {
public:
  // Forgets the calls that have been recorded.
  explicit Pjrt(Parts parts = kAllFerrys, TransferManager *manager = rig.ferry);

  xla::PjRtStreamExecutorClient *operator->() const {
    return client_.get();
  }
  const xla::PjRtClient &operator*() const {
    return *client_;
  }
  xla::PjRtStreamExecutorRawClient &raw_client() const;
  xla::PjRtMemorySpace *memory(int device = 0) const;
  xla::LocalDeviceState &state() const; // The first device's.

  // These two wait until the buffer is ready.
  PjrtBuffer Put(const xla::LiteralSlice &value, const xla::Layout *layout = nullptr) const;
  PjrtBuffer PutArray(const xla::LiteralSlice &value, Semantics semantics,
                      const xla::Layout *layout = nullptr) const;

private:
  std::unique_ptr<xla::PjRtStreamExecutorClient> client_;
  xla::LocalDeviceState *state_;
};

// Downloads into a dirty literal of that shape.
xla::Literal Get(const PjrtBuffer &buffer, const xla::Shape &shape);

// The buffer's memory, for Peek and Poke.
DeviceAddress MemoryOf(const PjrtBuffer &buffer);

// Blocks until the buffer's upload is queued, and orders the stream behind it, as a launch does.
void AwaitQueued(const PjrtBuffer &buffer, se::Stream *stream);

// Growing the pool would wait for a stalled stream, as it does for a running kernel.
void WarmThePool();

ferry_pinned_stats PoolStats(TransferManager &manager = *rig.ferry);

} // namespace ferry::test

#endif
