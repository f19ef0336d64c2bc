// This file creates and destroys the manager, finds its devices and streams, and answers XLA's
// questions about shapes.
#include "transfer_manager.h"

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "shapes.h"
#include "xla/shape_util.h"
#include "xla/util.h"

namespace ferry {
namespace {

// XLA's host platform has as many devices as it is asked for. An unopened one costs ferry a
// pointer.
constexpr uint64_t kHostDevices = 4096;

// XLA has changed the order of packed elements between releases, so this asks the one that is
// linked.
ferry_subbyte_order XlaSubbyteOrder() {
  const char elements[] = {1, 0};
  char packed = 0;
  xla::PackIntN(4, elements, {&packed, 1});
  return packed == 1 ? FERRY_SUBBYTE_LSB : FERRY_SUBBYTE_MSB;
}

absl::StatusOr<xla::Shape> Transform(ferry_error *(*transform)(const ferry_shape *, ferry_shape **),
                                     const xla::Shape &shape) {
  using internal::ShapePtr;
  // This strips tiles and the like, which mean nothing on the host and which ferry would refuse.
  FERRY_ASSIGN_OR_RETURN(const ShapePtr before,
                         internal::ToFerry(xla::ShapeUtil::DeviceShapeToHostShape(shape)));
  FERRY_ASSIGN_OR_RETURN(const ShapePtr after, internal::Make<ShapePtr>(transform, before.get()));
  return internal::ToXla(after.get());
}

} // namespace

TransferManager::TransferManager(ferry_platform platform, const TransferManagerOptions &options)
    : platform_(platform), options_(options) {}

TransferManager::~TransferManager() {
  if (const absl::Status status = internal::Take(ferry_manager_destroy(manager_)); !status.ok()) {
    LOG(WARNING) << "ferry's manager is leaked: " << status;
  }
}

absl::StatusOr<ferry_manager *> TransferManager::Manager() {
  const std::lock_guard lock(mutex_);
  if (manager_ == nullptr) {
    ferry_manager_options options = {};
    options.struct_size = sizeof options;
    options.pinned_limit_bytes = options_.pinned_limit_bytes;
    options.strict_pinning = options_.strict_pinning;
    options.subbyte_order = XlaSubbyteOrder();
    options.host_device_count = kHostDevices;
    FERRY_RETURN_IF_ERROR(internal::Take(ferry_manager_create(platform_, &options, &manager_)));
  }
  return manager_;
}

absl::StatusOr<ferry_device *> TransferManager::DeviceAt(int ordinal) {
  FERRY_ASSIGN_OR_RETURN(ferry_manager *const manager, Manager());
  ferry_device *device = nullptr;
  FERRY_RETURN_IF_ERROR(internal::Take(ferry_manager_device(manager, ordinal, &device)));
  return device;
}

absl::StatusOr<ferry_device *> TransferManager::Device(se::StreamExecutor *executor) {
  if (executor == nullptr) {
    return absl::InvalidArgumentError("the executor is null");
  }
  if (executor->GetPlatform()->id() != PlatformId()) {
    return absl::InvalidArgumentError(absl::StrCat("the executor is of XLA's platform ",
                                                   executor->GetPlatform()->Name(),
                                                   ", and this transfer manager is for another"));
  }
  return DeviceAt(executor->device_ordinal());
}

absl::StatusOr<TransferManager::BorrowedStream> TransferManager::Borrow(se::Stream *stream) {
  if (stream == nullptr) {
    return absl::InvalidArgumentError("the stream is null");
  }
  if (!stream->ok()) {
    return absl::FailedPreconditionError("the stream has failed");
  }
  FERRY_ASSIGN_OR_RETURN(ferry_device *const device, Device(stream->parent()));
  if (platform_ == FERRY_PLATFORM_HOST) {
    return BorrowedStream{device, nullptr};
  }
  // ferry would take a null handle to mean no stream, and would not order the work.
  void *native = stream->platform_specific_handle().stream;
  if (native == nullptr) {
    return absl::InvalidArgumentError("the stream has no native handle, or is the default stream");
  }
  return BorrowedStream{device, static_cast<ferry_stream *>(native)};
}

absl::StatusOr<TransferManager::BorrowedStream> TransferManager::BorrowInOrder(se::Stream *stream) {
  FERRY_ASSIGN_OR_RETURN(const BorrowedStream borrowed, Borrow(stream));
  if (borrowed.stream == nullptr) {
    FERRY_RETURN_IF_ERROR(stream->BlockHostUntilDone());
  }
  return borrowed;
}

bool TransferManager::PackSubbyteTypes() const {
  return true;
}

// XLA gives this method and the next two no way to fail. For a shape that ferry refuses they answer
// as XLA would, and the transfer that follows names the cause.
int64_t TransferManager::GetByteSizeRequirement(const xla::Shape &shape) const {
  const int32_t pointer_bytes = ferry_platform_pointer_bytes(platform_);
  if (shape.IsTuple()) {
    return pointer_bytes * static_cast<int64_t>(shape.tuple_shapes().size());
  }
  const absl::StatusOr<internal::ShapePtr> leaf = internal::ToFerry(shape);
  return leaf.ok() ? ferry_shape_device_bytes(leaf->get(), pointer_bytes)
                   : xla::ShapeUtil::ByteSizeOf(shape, pointer_bytes);
}

xla::Shape TransferManager::HostShapeToDeviceShape(const xla::Shape &host_shape) const {
  absl::StatusOr<xla::Shape> shape = Transform(ferry_shape_to_device, host_shape);
  return shape.ok() ? *std::move(shape) : xla::TransferManager::HostShapeToDeviceShape(host_shape);
}

xla::Shape TransferManager::ChooseGoodInfeedLayout(const xla::Shape &shape) const {
  absl::StatusOr<xla::Shape> compact = Transform(ferry_shape_to_compact, shape);
  return compact.ok() ? *std::move(compact) : xla::TransferManager::ChooseGoodInfeedLayout(shape);
}

absl::StatusOr<xla::Shape>
TransferManager::ChooseCompactLayoutForShape(const xla::Shape &host_shape) const {
  FERRY_ASSIGN_OR_RETURN(const xla::Shape compact, Transform(ferry_shape_to_compact, host_shape));
  return Transform(ferry_shape_to_device, compact);
}

// A GPU's allocator hands out memory that queued work may still be using. The host's does not.
bool TransferManager::CanShapedBufferBeAccessedNow(se::StreamExecutor * /*executor*/,
                                                   const xla::ShapedBuffer & /*buffer*/) const {
  return platform_ == FERRY_PLATFORM_HOST;
}

bool TransferManager::CanBufferBeAccessedNow(se::StreamExecutor * /*executor*/,
                                             const DeviceAddress & /*buffer*/) const {
  return platform_ == FERRY_PLATFORM_HOST;
}

} // namespace ferry
