#include "peers.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/synchronization/blocking_counter.h"
#include "tensorflow/core/public/version.h"
#include "xla/hlo/parser/hlo_parser.h"
#include "xla/layout_util.h"
#include "xla/pjrt/transpose.h"
#include "xla/service/transfer_manager.h"
#include "xla/stream_executor/host/host_platform_id.h"
#include "xla/stream_executor/platform_manager.h"
#include "xla/stream_executor/stream_executor_memory_allocator.h"
#include "xla/tsl/platform/env.h"
#include "xla/tsl/platform/threadpool.h"
#include "xla/util.h"

namespace se = stream_executor;

struct xla_peer_transpose {
  struct Slice {
    std::unique_ptr<xla::TransposePlan> plan;
    int64_t input_offset;
    int64_t output_offset;
  };
  std::vector<Slice> slices; // One for each thread.
  std::optional<tsl::thread::ThreadPool> helpers;
};

struct xla_peer_transfer {
  xla::TransferManager *manager = nullptr;
  std::unique_ptr<se::Stream> stream;
  std::optional<se::StreamExecutorMemoryAllocator> allocator;
  std::optional<xla::ScopedShapedBuffer> buffer;
  xla::Literal source;
  xla::Literal destination;
  // Made once, so that no transfer is charged for building it.
  std::optional<xla::MutableBorrowingLiteral> borrowed_destination;
  std::vector<xla::ShapeIndex> leaves;
};

namespace {

thread_local std::string last_message;

const char *MessageOf(const absl::Status &status) {
  if (status.ok()) {
    return nullptr;
  }
  last_message = status.ToString();
  return last_message.c_str();
}

// A plan that is asked for threads takes only one for each 64 MiB, so most arrays would get no
// help. Instead each thread has a plan of its own, for a slice of the output's most major axis.
const char *CreateTranspose(size_t element_bytes, size_t rank, const int64_t *dims,
                            const int64_t *permutation, int threads,
                            xla_peer_transpose **out_plan) {
  std::vector<int64_t> strides(rank);
  auto bytes = static_cast<int64_t>(element_bytes);
  for (size_t i = rank; i-- > 0; bytes *= dims[i]) {
    strides[i] = bytes;
  }
  const int64_t axis = permutation[0];
  const int64_t slices = std::min<int64_t>(threads, dims[axis]);
  std::vector<int64_t> slice_dims(dims, dims + rank);
  xla::TransposePlan::Options options;
  options.elem_size_in_bytes = element_bytes;
  options.dims = slice_dims;
  options.permutation = {permutation, rank};
  options.input_layout = xla::TransposePlan::Striding{strides};

  auto transpose = std::make_unique<xla_peer_transpose>();
  for (int64_t i = 0; i < slices; i++) {
    const int64_t first = dims[axis] * i / slices;
    slice_dims[axis] = dims[axis] * (i + 1) / slices - first;
    auto plan = xla::TransposePlan::Create(options);
    if (!plan.ok()) {
      return MessageOf(plan.status());
    }
    transpose->slices.push_back(
        {*std::move(plan), first * strides[axis], first * (bytes / dims[axis])});
  }
  if (slices > 1) {
    transpose->helpers.emplace(tsl::Env::Default(), "transpose", slices - 1);
  }
  *out_plan = transpose.release();
  return nullptr;
}

void ExecuteTranspose(xla_peer_transpose *transpose, const void *input, void *output) {
  absl::BlockingCounter unfinished(static_cast<int>(transpose->slices.size()));
  auto execute = [&](const xla_peer_transpose::Slice &slice) {
    slice.plan->Execute(static_cast<const char *>(input) + slice.input_offset,
                        static_cast<char *>(output) + slice.output_offset);
    unfinished.DecrementCount();
  };
  for (size_t i = 1; i < transpose->slices.size(); i++) {
    transpose->helpers->Schedule([&, i] { execute(transpose->slices[i]); });
  }
  execute(transpose->slices.front());
  unfinished.Wait();
}

size_t PackedBytes(int bits, size_t count) {
  return xla::CeilOfRatio<size_t>(count, 8 / bits);
}

void Pack(int bits, const void *elements, size_t count, void *packed) {
  xla::PackIntN(bits, {static_cast<const char *>(elements), count},
                {static_cast<char *>(packed), PackedBytes(bits, count)});
}

void Unpack(int bits, const void *packed, size_t count, void *elements) {
  xla::UnpackIntN(bits, {static_cast<const char *>(packed), PackedBytes(bits, count)},
                  {static_cast<char *>(elements), count});
}

absl::Status Prepare(xla_peer_transfer &transfer, const char *text) {
  TF_ASSIGN_OR_RETURN(const xla::Shape shape, xla::ParseShape(text));
  if (!shape.is_static()) {
    return absl::InvalidArgumentError(absl::StrCat("the shape ", text, " is not static"));
  }
  TF_ASSIGN_OR_RETURN(se::Platform *const platform,
                      se::PlatformManager::PlatformWithId(se::host::kHostPlatformId));
  TF_ASSIGN_OR_RETURN(se::StreamExecutor *const executor, platform->ExecutorForDevice(0));
  TF_ASSIGN_OR_RETURN(transfer.manager, xla::TransferManager::GetForPlatform(platform));
  TF_ASSIGN_OR_RETURN(transfer.stream, executor->CreateStream());
  TF_ASSIGN_OR_RETURN(transfer.buffer, transfer.manager->AllocateScopedShapedBuffer(
                                           shape, &transfer.allocator.emplace(executor), 0));

  const xla::Shape &host_shape = transfer.buffer->on_host_shape();
  transfer.source = xla::Literal::CreateFromShape(host_shape);
  transfer.destination = xla::Literal::CreateFromShape(host_shape);
  transfer.borrowed_destination.emplace(&transfer.destination);
  for (const auto &leaf : xla::ShapeUtil::GetLeafShapes(host_shape)) {
    transfer.leaves.push_back(leaf.index);
  }
  return absl::OkStatus();
}

const char *CreateTransfer(const char *shape, xla_peer_transfer **out_transfer) {
  auto transfer = std::make_unique<xla_peer_transfer>();
  if (const char *message = MessageOf(Prepare(*transfer, shape))) {
    return message;
  }
  *out_transfer = transfer.release();
  return nullptr;
}

template <xla::Literal xla_peer_transfer::*literal>
void *Leaf(xla_peer_transfer *transfer, size_t leaf, size_t *out_bytes) {
  const xla::ShapeIndex &index = transfer->leaves.at(leaf);
  *out_bytes = (transfer->*literal).size_bytes(index);
  return (transfer->*literal).untyped_data(index);
}

const char *Upload(xla_peer_transfer *transfer) {
  return MessageOf(transfer->manager->TransferLiteralToDevice(transfer->stream.get(),
                                                              transfer->source, *transfer->buffer));
}

const char *Download(xla_peer_transfer *transfer) {
  return MessageOf(transfer->manager->TransferLiteralFromDevice(
      transfer->stream.get(), *transfer->buffer, *transfer->borrowed_destination));
}

template <typename Object> void Destroy(Object *object) {
  delete object;
}

} // namespace

extern "C" __attribute__((visibility("default"))) const xla_peers xla_peers_exported = {
    "TensorFlow " TF_STR(TF_MAJOR_VERSION) "." TF_STR(TF_MINOR_VERSION) "." TF_STR(
        TF_PATCH_VERSION),
    CreateTranspose,
    ExecuteTranspose,
    Destroy<xla_peer_transpose>,
    Pack,
    Unpack,
    CreateTransfer,
    Leaf<&xla_peer_transfer::source>,
    Leaf<&xla_peer_transfer::destination>,
    Upload,
    Download,
    Destroy<xla_peer_transfer>,
};
