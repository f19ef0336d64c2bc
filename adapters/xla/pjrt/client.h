// These classes put the transfers of today's PJRT client on ferry. Each takes the arguments of the
// class that it extends. docs/xla-backend.md has the two lines of XLA that construct them.
//
// They use the manager of the raw client's ferry::HostMemoryAllocator. With any other allocator
// they behave as XLA's own classes do.
#ifndef FERRY_ADAPTERS_XLA_PJRT_CLIENT_H
#define FERRY_ADAPTERS_XLA_PJRT_CLIENT_H

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "host_memory.h"
#include "xla/pjrt/se/pjrt_stream_executor_client.h"

namespace ferry {

// Succeeds if the client's allocator, raw client and own class are all ferry's. Otherwise the
// result is FailedPrecondition, and names those that are not.
absl::Status CheckUsesFerry(const xla::PjRtClient &client);

namespace internal {

// Every RawClient is one of these, whatever it extends.
class AnyRawClient {};

// Returns the manager of the client's host memory allocator, or null if that is not ferry's.
TransferManager *ManagerOf(const xla::PjRtStreamExecutorRawClient &client);

// Returns a raw buffer over the same device memory whose copies ferry makes. One in host memory
// stays as it is.
xla::PjRtRawBufferRef WithFerrysCopies(xla::PjRtStreamExecutorRawClient &client,
                                       xla::PjRtRawBufferRef buffer);

// Gives `buffer`, which has no memory yet, that of the device allocator's host memory space.
absl::Status AllocateInHostSpace(xla::PjRtStreamExecutorRawClient &client,
                                 xla::PjRtRawBufferInterface &buffer, bool retry_on_oom);

} // namespace internal

// Every raw buffer that it makes on a device copies to and from the host through ferry's pipeline.
// `Base` is the back end's raw client, such as xla::StreamExecutorGpuRawClient.
template <typename Base = xla::PjRtStreamExecutorRawClient>
class RawClient : public Base, public internal::AnyRawClient {
public:
  using Base::Base;

  absl::StatusOr<xla::PjRtRawBufferRef>
  AllocateRawBuffer(xla::PjRtMemorySpace *space, size_t bytes, bool retry_on_oom,
                    tsl::AsyncValueRef<bool> allocate_after) override {
    // XLA would take a pinned_host buffer from any host allocator that is not its own. Programs use
    // those directly, so they must not count against the pool's limit and end up unpinned.
    if (Base::IsOnCpu(space) && internal::ManagerOf(*this) != nullptr) {
      FERRY_ASSIGN_OR_RETURN(xla::PjRtRawBufferRef buffer,
                             Base::AllocateRawBufferForExecute(space, bytes, retry_on_oom));
      FERRY_RETURN_IF_ERROR(internal::AllocateInHostSpace(*this, *buffer, retry_on_oom));
      return buffer;
    }
    return Adopt(Base::AllocateRawBuffer(space, bytes, retry_on_oom, std::move(allocate_after)));
  }

  absl::StatusOr<xla::PjRtRawBufferRef> AllocateRawBufferForExecute(xla::PjRtMemorySpace *space,
                                                                    size_t bytes,
                                                                    bool retry_on_oom) override {
    return Adopt(Base::AllocateRawBufferForExecute(space, bytes, retry_on_oom));
  }

  absl::StatusOr<xla::PjRtRawBufferRef> ImportForeignMemory(xla::PjRtMemorySpace *space, void *data,
                                                            size_t bytes,
                                                            absl::AnyInvocable<void() &&> on_delete,
                                                            bool is_mutable) override {
    return Adopt(Base::ImportForeignMemory(space, data, bytes, std::move(on_delete), is_mutable));
  }

  absl::StatusOr<
      std::pair<xla::PjRtRawBufferRef, xla::PjRtRawClient::PjRtFulfillAliasRawBufferCallback>>
  CreateRawBufferChannel(xla::PjRtMemorySpace *space, size_t bytes) override {
    FERRY_ASSIGN_OR_RETURN(auto channel, Base::CreateRawBufferChannel(space, bytes));
    channel.first = internal::WithFerrysCopies(*this, std::move(channel.first));
    return channel;
  }

private:
  absl::StatusOr<xla::PjRtRawBufferRef> Adopt(absl::StatusOr<xla::PjRtRawBufferRef> buffer) {
    FERRY_RETURN_IF_ERROR(buffer.status());
    return internal::WithFerrysCopies(*this, *std::move(buffer));
  }
};

// With a RawClient under it, this hands ferry whole arrays: ferry transposes, packs and checks the
// stored sizes as it copies. XLA still converts a layout that ferry does not have, such as a tiled
// one, and only the bytes then go through the raw buffer.
class PjRtClient : public xla::PjRtStreamExecutorClient {
public:
  using xla::PjRtStreamExecutorClient::PjRtStreamExecutorClient;

  absl::StatusOr<xla::PjRtDeviceEventRef> LinearizeInto(const xla::LiteralSlice &literal,
                                                        const xla::Shape &device_shape,
                                                        HostBufferSemantics semantics,
                                                        xla::PjRtRawBufferRef buffer) override;

  absl::StatusOr<xla::PjRtDeviceEventRef>
  LinearizeHostBufferInto(const void *data, xla::PrimitiveType type, absl::Span<const int64_t> dims,
                          std::optional<absl::Span<const int64_t>> byte_strides,
                          HostBufferSemantics semantics, absl::AnyInvocable<void() &&> on_done,
                          const xla::Shape &device_shape, xla::PjRtRawBufferRef buffer) override;

  absl::StatusOr<std::unique_ptr<xla::PjRtBuffer>>
  DefineBuffer(std::shared_ptr<const xla::Shape> device_shape, xla::PjRtMemorySpace *space,
               xla::PjRtRawBufferRef buffer,
               absl::InlinedVector<xla::PjRtDeviceEventRef, 2> definitions) override;
  using xla::PjRtStreamExecutorClient::DefineBuffer;
};

} // namespace ferry

#endif
