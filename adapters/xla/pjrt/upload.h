// This function puts an array in a raw buffer without waiting for any program.
//
// XLA hands out memory that a queued program may still be using, and does not launch an upload's
// consumer until the upload has been queued. So an upload that waited for the memory would hold up
// the next launch, and for ever if that earlier program is waiting for the launching thread. There
// are three ways, and the first that applies is taken:
//   - a source that is lent, pinned and in the device's form is queued as it is;
//   - memory that no program is using is written at once, through ferry's pipeline;
//   - otherwise the source is converted whole into pinned memory, and that is queued.
#ifndef FERRY_ADAPTERS_XLA_PJRT_UPLOAD_H
#define FERRY_ADAPTERS_XLA_PJRT_UPLOAD_H

#include "../literals.h"
#include "access.h"

namespace ferry::internal {

struct Source {
  LiteralViews views;
  bool is_lent; // Otherwise it must have been read by the time that Upload returns.
  // Runs once, before the upload's event fires, unless the upload is refused. May be null.
  absl::AnyInvocable<void() &&> on_done;
};

absl::StatusOr<xla::PjRtDeviceEventRef> Upload(Access access, Source source);

} // namespace ferry::internal

#endif
