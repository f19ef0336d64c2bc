// This file has both ends of the feeds. An item is the flat tuple of its arrays, as XLA's thunks
// see it.
#include "transfer_manager.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "literals.h"
#include "shapes.h"
#include "xla/shape_util.h"

namespace ferry {

using internal::InfeedPtr;
using internal::Leaves;
using internal::LiteralViews;
using internal::Make;
using internal::OutfeedPtr;
using internal::ShapePtr;
using internal::Take;

namespace {

int64_t TimeoutNs(absl::Duration timeout) {
  return timeout == absl::InfiniteDuration()
             ? FERRY_FOREVER
             : std::max<int64_t>(absl::ToInt64Nanoseconds(timeout), 0);
}

struct DeviceItem {
  ShapePtr shape;
  std::vector<ferry_region> regions;
};

absl::StatusOr<DeviceItem> DeviceItemOf(absl::Span<const FeedArray> arrays) {
  DeviceItem item;
  std::vector<ShapePtr> shapes;
  for (const FeedArray &array : arrays) {
    if (array.shape == nullptr || !array.shape->IsArray()) {
      return absl::InvalidArgumentError("a thunk's shapes must each be an array's");
    }
    FERRY_ASSIGN_OR_RETURN(shapes.emplace_back(), internal::ToFerry(*array.shape));
    item.regions.push_back(internal::RegionOf(array.memory));
  }
  FERRY_ASSIGN_OR_RETURN(item.shape, internal::TupleOf(shapes));
  return item;
}

absl::StatusOr<ShapePtr> ItemShapeOf(const xla::Shape &device_shape) {
  std::vector<ShapePtr> arrays;
  auto add = [&](const xla::Shape &node, const xla::ShapeIndex &) -> absl::Status {
    if (!node.IsTuple() && !node.IsToken()) {
      FERRY_ASSIGN_OR_RETURN(arrays.emplace_back(), internal::ToFerry(node));
    }
    return absl::OkStatus();
  };
  FERRY_RETURN_IF_ERROR(xla::ShapeUtil::ForEachSubshapeWithStatus(device_shape, add));
  return internal::TupleOf(arrays);
}

} // namespace

absl::Status TransferManager::TransferLiteralToInfeed(se::StreamExecutor *executor,
                                                      const xla::LiteralSlice &literal) {
  FERRY_ASSIGN_OR_RETURN(ferry_device *const device, Device(executor));
  FERRY_ASSIGN_OR_RETURN(const ShapePtr shape,
                         ItemShapeOf(HostShapeToDeviceShape(literal.shape())));
  FERRY_ASSIGN_OR_RETURN(const LiteralViews views,
                         LiteralViews::OfSource(literal, Leaves::kArrays));
  FERRY_ASSIGN_OR_RETURN(const InfeedPtr feed, Make<InfeedPtr>(ferry_infeed_find, device, nullptr));
  return Take(ferry_infeed_put(feed.get(), shape.get(), views.data(), views.size(),
                               TimeoutNs(options_.host_timeout), nullptr));
}

absl::Status TransferManager::ReadInfeed(se::Stream *stream, absl::Span<const FeedArray> arrays) {
  FERRY_ASSIGN_OR_RETURN(const DeviceItem item, DeviceItemOf(arrays));
  FERRY_ASSIGN_OR_RETURN(const BorrowedStream borrowed, BorrowInOrder(stream));
  FERRY_ASSIGN_OR_RETURN(const InfeedPtr feed,
                         Make<InfeedPtr>(ferry_infeed_find, borrowed.device, nullptr));
  return Take(ferry_infeed_read(feed.get(), borrowed.stream, item.shape.get(), item.regions.data(),
                                item.regions.size(), TimeoutNs(options_.program_timeout), nullptr));
}

absl::Status TransferManager::ReserveOutfeed(se::StreamExecutor *executor,
                                             absl::Span<const FeedArray> arrays) {
  FERRY_ASSIGN_OR_RETURN(const DeviceItem item, DeviceItemOf(arrays));
  FERRY_ASSIGN_OR_RETURN(ferry_device *const device, Device(executor));
  FERRY_ASSIGN_OR_RETURN(const OutfeedPtr feed,
                         Make<OutfeedPtr>(ferry_outfeed_find, device, nullptr));
  return Take(ferry_outfeed_reserve(feed.get(), item.shape.get()));
}

absl::Status TransferManager::WriteOutfeed(se::Stream *stream, absl::Span<const FeedArray> arrays) {
  FERRY_ASSIGN_OR_RETURN(const DeviceItem item, DeviceItemOf(arrays));
  FERRY_ASSIGN_OR_RETURN(const BorrowedStream borrowed, BorrowInOrder(stream));
  FERRY_ASSIGN_OR_RETURN(const OutfeedPtr feed,
                         Make<OutfeedPtr>(ferry_outfeed_find, borrowed.device, nullptr));
  return Take(ferry_outfeed_write(feed.get(), borrowed.stream, item.shape.get(),
                                  item.regions.data(), item.regions.size(), /*tag=*/0,
                                  TimeoutNs(options_.program_timeout), nullptr));
}

absl::Status TransferManager::TransferLiteralFromOutfeed(se::StreamExecutor *executor,
                                                         xla::MutableBorrowingLiteral literal) {
  FERRY_ASSIGN_OR_RETURN(ferry_device *const device, Device(executor));
  FERRY_ASSIGN_OR_RETURN(LiteralViews views, LiteralViews::OfDestination(literal, Leaves::kArrays));
  FERRY_ASSIGN_OR_RETURN(const OutfeedPtr feed,
                         Make<OutfeedPtr>(ferry_outfeed_find, device, nullptr));
  FERRY_RETURN_IF_ERROR(
      Take(ferry_outfeed_get(feed.get(), views.data(), views.size(), views.live_sizes(),
                             TimeoutNs(options_.host_timeout), nullptr)));
  return views.StoreLiveSizes(literal);
}

absl::Status TransferManager::ResetDevices(absl::Span<se::StreamExecutor *const> executors) {
  std::vector<ferry_device *> devices;
  for (se::StreamExecutor *executor : executors) {
    FERRY_ASSIGN_OR_RETURN(devices.emplace_back(), Device(executor));
  }
  absl::Status status;
  for (ferry_device *device : devices) {
    status.Update(Take(ferry_device_reset(device)));
  }
  return status;
}

} // namespace ferry
