#include "calls.h"

#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "adapters/xla/shapes.h"

#include "values.h"

namespace ferry::test {
namespace {

std::mutex calls_mutex;
std::string recorded;

void Record(const char *verb, const ferry_buffer *buffer) {
  const std::lock_guard lock(calls_mutex);
  absl::StrAppend(&recorded, recorded.empty() ? "" : "; ", verb, " ",
                  TextOf(internal::ToXla(ferry_buffer_shape(buffer))));
}

} // namespace

std::string TakeCalls() {
  const std::lock_guard lock(calls_mutex);
  return std::exchange(recorded, "");
}

} // namespace ferry::test

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
extern "C" {

decltype(ferry_buffer_upload) __real_ferry_buffer_upload;
decltype(ferry_buffer_upload_async) __real_ferry_buffer_upload_async;
decltype(ferry_buffer_download) __real_ferry_buffer_download;
decltype(ferry_buffer_read_shape) __real_ferry_buffer_read_shape;

ferry_error *__wrap_ferry_buffer_upload(ferry_buffer *buffer, ferry_stream *stream,
                                        const ferry_view *leaves, size_t count) {
  ferry::test::Record("upload", buffer);
  return __real_ferry_buffer_upload(buffer, stream, leaves, count);
}

ferry_error *__wrap_ferry_buffer_upload_async(ferry_buffer *buffer, ferry_stream *stream,
                                              const ferry_view *leaves, size_t count,
                                              ferry_completion_fn *done, void *context,
                                              ferry_event **out_event) {
  ferry::test::Record("upload", buffer);
  return __real_ferry_buffer_upload_async(buffer, stream, leaves, count, done, context, out_event);
}

ferry_error *__wrap_ferry_buffer_download(ferry_buffer *buffer, ferry_stream *stream,
                                          const ferry_view *leaves, size_t count,
                                          int64_t *out_dims) {
  ferry::test::Record("download", buffer);
  return __real_ferry_buffer_download(buffer, stream, leaves, count, out_dims);
}

ferry_error *__wrap_ferry_buffer_read_shape(ferry_buffer *buffer, ferry_stream *stream,
                                            ferry_shape **out_shape) {
  ferry::test::Record("read sizes", buffer);
  return __real_ferry_buffer_read_shape(buffer, stream, out_shape);
}
}
// NOLINTEND(bugprone-reserved-identifier)
