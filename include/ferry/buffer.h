// Device buffers, and transfers between them and the host.
//
// A transfer checks all its arguments before it moves a byte. The leaves of a tree are copied
// together, and a small tree takes one wait. Pageable or strided host memory passes through a
// bounded pipeline of pinned chunks; a dense leaf of 16 KiB or more that is already pinned is
// copied directly. A large transfer keeps at most 8 MiB queued, so that other streams' copies are
// not held up, except for ferry_buffer_upload_async with a stream. Staging comes from the pinned
// pool, so any transfer can wait for the whole device while that grows: see ferry_pinned_reserve.
// After the driver fails a transfer, what its destination holds is invalid.
#ifndef FERRY_BUFFER_H
#define FERRY_BUFFER_H

#include "ferry/array.h"
#include "ferry/stream.h"
#include "ferry/wait.h"

#ifdef __cplusplus
extern "C" {
#endif

// A device shape and the memory for each of its nodes. Counts its references.
typedef struct ferry_buffer ferry_buffer;

// Someone else's device allocator. ferry copies this struct; `context` must outlive the buffers.
typedef struct ferry_allocator {
  size_t struct_size;
  void *context;
  ferry_error *(*allocate)(void *context, int32_t ordinal, size_t bytes, int64_t memory_space,
                           void **out_data);
  // Runs on the thread that drops the buffer's last reference, which may be one of ferry's.
  void (*deallocate)(void *context, int32_t ordinal, void *data, size_t bytes);
} ferry_allocator;

// Allocates every node of a device shape, uninitialised: one `allocator` call for each that is not
// empty, or with null from ferry's cache of device memory, whose growth can wait for the device.
FERRY_API FERRY_CHECKED ferry_error *ferry_buffer_allocate(ferry_device *device,
                                                           const ferry_shape *shape,
                                                           const ferry_allocator *allocator,
                                                           ferry_buffer **out_buffer);

typedef struct ferry_wrap_options {
  size_t struct_size;
  // An index table for each tuple, parents first. Null: the buffer has none, and none is written.
  const ferry_region *tables;
  size_t table_count;
  // Called when the last reference goes, on that thread. Not called if wrapping fails.
  void (*release)(void *context);
  void *release_context;
} ferry_wrap_options;

// Borrows device memory. Refuses a region that is null or too small. `options` may be null. Does
// not block.
FERRY_API FERRY_CHECKED ferry_error *
ferry_buffer_wrap(ferry_device *device, const ferry_shape *shape, const ferry_region *leaves,
                  size_t leaf_count, const ferry_wrap_options *options, ferry_buffer **out_buffer);

// The calls below hold a reference while their work is in flight; other work that uses the memory
// must end before the last release. These two never call the driver, and both accept null.
FERRY_API ferry_buffer *ferry_buffer_retain(ferry_buffer *buffer);
FERRY_API void ferry_buffer_release(ferry_buffer *buffer);

// Says that another library has the memory, as through DLPack, and may have work queued on it on
// any stream at the last release. Memory from ferry's cache is then held until that work has run: a
// later allocation waits for the whole device once enough is held, and a trim always does. Memory
// that is wrapped or an allocator's goes back to its owner as usual. Never calls the driver.
// Accepts null.
FERRY_API void ferry_buffer_mark_exported(ferry_buffer *buffer);

// The results live as long as the buffer. There are ferry_shape_leaf_count leaves and, unless they
// are null because it has none, ferry_shape_tuple_count tables, parents first.
FERRY_API ferry_device *ferry_buffer_device(const ferry_buffer *buffer);
FERRY_API const ferry_shape *ferry_buffer_shape(const ferry_buffer *buffer);
FERRY_API const ferry_region *ferry_buffer_leaves(const ferry_buffer *buffer);
FERRY_API const ferry_region *ferry_buffer_tables(const ferry_buffer *buffer);

// Writes a value, its live sizes and the index tables, and blocks until they are on the device. A
// view's dims are the live ones. A padded leaf is padded with zeros.
FERRY_API FERRY_CHECKED ferry_error *ferry_buffer_upload(ferry_buffer *buffer, ferry_stream *stream,
                                                         const ferry_view *leaves, size_t count);

// The same without the wait. The views' elements are lent until the transfer ends, which `done` and
// `out_event` report; either may be null. Work queued on `stream` after the call sees the value, so
// with a stream, a value larger than the pipeline blocks until its last chunk is queued.
FERRY_API FERRY_CHECKED ferry_error *
ferry_buffer_upload_async(ferry_buffer *buffer, ferry_stream *stream, const ferry_view *leaves,
                          size_t count, ferry_completion_fn *done, void *context,
                          ferry_event **out_event);

// Reads the live elements and blocks until they are in the views. On a dynamic axis a view's dim is
// its capacity: the live part lands at index zero by the view's strides or, where those are null,
// dense over the live sizes. `out_dims`, which may be null, gets ferry_shape_dim_count live sizes.
// An impossible stored size, or one above that capacity, is an error, and then nothing is written.
FERRY_API FERRY_CHECKED ferry_error *ferry_buffer_download(ferry_buffer *buffer,
                                                           ferry_stream *stream,
                                                           const ferry_view *leaves, size_t count,
                                                           int64_t *out_dims);

// The same without the wait. The views' elements and `out_dims` are lent until the transfer ends,
// and until then nothing may write to the buffer.
FERRY_API FERRY_CHECKED ferry_error *
ferry_buffer_download_async(ferry_buffer *buffer, ferry_stream *stream, const ferry_view *leaves,
                            size_t count, int64_t *out_dims, ferry_completion_fn *done,
                            void *context, ferry_event **out_event);

// Reads and checks the stored sizes of every dynamic leaf, blocking for one wait. `count` is
// ferry_shape_dim_count. Many small leaves of one allocation are fetched whole, which is quicker
// than a copy for each, with a wait for each pipeline chunk of some 16,000 leaves.
FERRY_API FERRY_CHECKED ferry_error *ferry_buffer_read_sizes(ferry_buffer *buffer,
                                                             ferry_stream *stream,
                                                             int64_t *out_dims, size_t count);

// The same, but gives the buffer's shape, made static at its live sizes.
FERRY_API FERRY_CHECKED ferry_error *
ferry_buffer_read_shape(ferry_buffer *buffer, ferry_stream *stream, ferry_shape **out_shape);

// Checks and stores the sizes of every dynamic leaf, and leaves the elements alone. With a stream
// the write is only queued; with null the call blocks.
FERRY_API FERRY_CHECKED ferry_error *ferry_buffer_write_sizes(ferry_buffer *buffer,
                                                              ferry_stream *stream,
                                                              const int64_t *dims, size_t count);

// Fills each tuple's index table with its children's addresses. Queues or blocks likewise.
FERRY_API FERRY_CHECKED ferry_error *ferry_buffer_write_tables(ferry_buffer *buffer,
                                                               ferry_stream *stream);

#ifdef __cplusplus
}
#endif

#endif
