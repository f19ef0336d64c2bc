#include "access.h"

#include <utility>

#include "../shapes.h"
#include "xla/pjrt/device_event_utils.h"

namespace ferry::internal {

Access::Access(xla::PjRtStreamExecutorRawClient *client, TransferManager *manager,
               xla::PjRtStreamExecutorRawBuffer *buffer, se::Stream *stream, ShapePtr shape,
               int64_t offset, xla::PjRtDeviceEventRefVector dependencies)
    : client_(client), manager_(manager), buffer_(tsl::FormRef(buffer)), stream_(stream),
      shape_(std::move(shape)), offset_(offset), dependencies_(std::move(dependencies)),
      event_(xla::BufferSequencingEvent::Create(client->async_work_runner())) {
  // A program's result and an alias get their memory later.
  if (!buffer->device_buffer().IsConcrete()) {
    dependencies_.push_back(buffer->GetRawBufferAsyncValue().CopyRef());
  }
  // The memory must outlive the copy, even if the buffer is deleted.
  event_.AndThen([memory = buffer->device_buffer()] {});
}

void Access::WhenReady(Access access, absl::AnyInvocable<void(Access) &&> task) {
  const xla::PjRtDeviceEventRefVector dependencies = access.dependencies_;
  xla::AsyncWorkRunner *runner = access.client_->async_work_runner();
  xla::ExecuteWhenReady(dependencies, runner,
                        [access = std::move(access), task = std::move(task)]() mutable {
                          std::move(task)(std::move(access));
                        });
}

void Access::BlockUntilReady() const {
  for (size_t i = 0; i < dependencies_.size(); i++) {
    xla::BlockUntilReady(dependencies_[i]);
  }
}

absl::StatusOr<bool> Access::MemoryIsFree() const {
  FERRY_ASSIGN_OR_RETURN(const xla::BufferSequencingEventRef freed,
                         buffer_->device_buffer()->GetDefinitionEvent(client_->async_work_runner(),
                                                                      /*nullptr_if_past=*/true));
  return !freed || freed->IsComplete();
}

absl::Status Access::Call(Copy copy) {
  FERRY_RETURN_IF_ERROR(xla::GetErrors(dependencies_));
  FERRY_RETURN_IF_ERROR(client_->WaitForAllocation(stream_, *buffer_));
  FERRY_ASSIGN_OR_RETURN(const auto borrowed, manager_->BorrowInOrder(stream_));
  const DeviceAddress &memory = buffer_->device_buffer()->mem();
  const ferry_region region = RegionOf(memory.GetByteSlice(offset_, memory.size() - offset_));
  FERRY_ASSIGN_OR_RETURN(
      const BufferPtr wrapped,
      Make<BufferPtr>(ferry_buffer_wrap, borrowed.device, shape_.get(), &region, 1, nullptr));
  return copy(wrapped.get(), borrowed.stream);
}

absl::Status Access::Finish(absl::Status status, absl::AnyInvocable<void() &&> at_end) && {
  if (status.ok()) {
    status = client_->AllocateAndRecordEvent(event_, buffer_->local_device(), stream_, "ferry",
                                             std::move(at_end));
  }
  // XLA fails the event itself for only some of the reasons that it cannot record one.
  if (!status.ok() && !event_->IsDefined()) {
    event_->SetDefinedStatus(status);
  }
  if (!status.ok() && !event_.IsAvailable()) {
    event_.SetError(status);
  }
  buffer_.reset(); // Whoever is told of the outcome may expect deletion to free the memory.
  return status;
}

} // namespace ferry::internal
