// The host platform: device memory is ordinary memory, and a stream is a thread.
#ifndef FY_PLATFORM_HOST_H
#define FY_PLATFORM_HOST_H

#include "platform/driver.h"

extern const fy_driver fy_host_driver;

// Its primitives, which driver.h describes.
ferry_error *fy_host_device_allocate(fy_context *context, size_t bytes, void **out_data);
void fy_host_device_free(fy_context *context, void *data, size_t bytes);
ferry_error *fy_host_pinned_allocate(fy_context *context, size_t bytes, void **out_data);
void fy_host_pinned_free(fy_context *context, void *data, size_t bytes);
ferry_error *fy_host_pinned_register(fy_context *context, void *data, size_t bytes,
                                     bool is_read_only);
void fy_host_pinned_unregister(fy_context *context, void *data, size_t bytes);
bool fy_host_is_pinned(fy_context *context, const void *data, size_t bytes);

ferry_error *fy_host_copy(fy_context *context, ferry_stream *stream, fy_direction direction,
                          const fy_copy *copies, size_t count);
ferry_error *fy_host_fill(fy_context *context, ferry_stream *stream, void *data, uint8_t value,
                          size_t bytes);
ferry_error *fy_host_launch(fy_context *context, ferry_stream *stream, void (*kernel)(void *),
                            void *argument);

ferry_error *fy_host_stream_create(fy_context *context, bool for_copies, ferry_stream **out_stream);
void fy_host_stream_destroy(fy_context *context, ferry_stream *stream);
ferry_error *fy_host_stream_synchronize(fy_context *context, ferry_stream *stream);
ferry_error *fy_host_stream_wait(fy_context *context, ferry_stream *stream, fy_native_event *event);
ferry_error *fy_host_stream_check(fy_context *context, ferry_stream *stream,
                                  fy_stream_facts *out_facts);
ferry_error *fy_host_stream_ordinal(const fy_driver *driver, ferry_stream *stream,
                                    int32_t *out_ordinal);

ferry_error *fy_host_event_create(fy_context *context, ferry_stream *stream, bool sleeps,
                                  fy_native_event **out_event);
void fy_host_event_destroy(fy_context *context, fy_native_event *event);
ferry_error *fy_host_event_record(fy_context *context, fy_native_event *event,
                                  ferry_stream *stream);
ferry_error *fy_host_event_synchronize(fy_context *context, fy_native_event *event);

#endif
