// This class is a PJRT buffer whose downloads and size readback ferry does.
#ifndef FERRY_ADAPTERS_XLA_PJRT_BUFFER_H
#define FERRY_ADAPTERS_XLA_PJRT_BUFFER_H

#include <optional>

#include "../handles.h"
#include "access.h"
#include "xla/pjrt/common_pjrt_client.h"

namespace ferry::internal {

// Returns ferry's form of an array's device shape, or null if ferry would not lay the array out as
// PJRT does.
ShapePtr CarriedShape(const xla::Shape &device_shape);

// Its raw buffer must be a RawBuffer.
class Buffer final : public xla::CommonPjRtBufferImpl {
public:
  using CommonPjRtBufferImpl::CommonPjRtBufferImpl;
  using LiteralFuture = xla::Future<xla::MutableLiteralBase *>;

  xla::Future<> ToLiteral(xla::MutableLiteralBase *literal) override;
  xla::Future<> LazyToLiteral(absl::AnyInvocable<LiteralFuture() &&> generator) override;
  absl::StatusOr<xla::Shape> logical_on_device_shape() override;

private:
  // Makes deletion and donation wait for the access, which waits for the buffer's definition.
  absl::StatusOr<Access> BeginRead(ShapePtr shape, const char *caller);
};

} // namespace ferry::internal

#endif
