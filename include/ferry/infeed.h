// Infeeds carry values from the host into running programs. See feed.h for the common rules.
#ifndef FERRY_INFEED_H
#define FERRY_INFEED_H

#include "ferry/array.h"
#include "ferry/feed.h"
#include "ferry/notifier.h"
#include "ferry/stream.h"
#include "ferry/wait.h"

#ifdef __cplusplus
extern "C" {
#endif

// Counts its references.
typedef struct ferry_infeed ferry_infeed;

// What one device reads of each item, in an infeed that several devices share.
typedef struct ferry_infeed_part {
  ferry_device *device;
  const size_t *leaves; // Indices among the leaves of the feed's shape. It reads a tuple of these.
  size_t leaf_count;
} ferry_infeed_part;

typedef struct ferry_infeed_options {
  size_t struct_size;
  const char *name;         // Unique among the device's open infeeds. Null: none.
  const ferry_shape *shape; // If given, every item's device shape; memory is reserved for it.
  uint64_t capacity_items;  // Default: 1,024.
  uint64_t capacity_bytes;  // Default: 128 MiB.
  uint64_t padded;          // Nonzero: programs read dynamic leaves padded instead of compacted.
  const char *origin;       // Where it was made, such as a file and a line, for errors. Null: none.
  // For a batch that is spread over devices of one manager. Give `shape` a leaf for each distinct
  // shard, and each device a part. The host end is as ever, and stages each leaf once however many
  // parts have it. The devices read with ferry_infeed_read_part. The list is copied.
  const ferry_infeed_part *parts;
  uint64_t part_count;
} ferry_infeed_options;

// `options` may be null. Reserves memory, which can wait for the whole device. A name that is taken
// gives FERRY_ALREADY_EXISTS.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_create(ferry_device *device,
                                                         const ferry_infeed_options *options,
                                                         ferry_infeed **out_feed);

// A new reference to the open infeed of that name, or FERRY_NOT_FOUND. A null name gives the
// device's default infeed, which is made on first use and again after it has been closed.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_find(ferry_device *device, const char *name,
                                                       ferry_infeed **out_feed);

// The same for a reader, who must be able to drain a feed after its close. If no open infeed has
// the name, this gives the last that had it, as long as somebody holds that one and has not called
// ferry_infeed_free_name on it.
FERRY_API FERRY_CHECKED ferry_error *
ferry_infeed_find_latest(ferry_device *device, const char *name, ferry_infeed **out_feed);

// The last release drops what is queued. Neither blocks, and both accept null.
FERRY_API ferry_infeed *ferry_infeed_retain(ferry_infeed *feed);
FERRY_API void ferry_infeed_release(ferry_infeed *feed);

// Reserves memory for a full queue of items of `shape`, which can wait for the whole device. A put
// does the same as far as it needs to.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_reserve(ferry_infeed *feed,
                                                          const ferry_shape *shape);

// The host end. Waits while the feed is full, and copies the value. Above 256 KiB it starts the
// upload on a stream of ferry's, and waits for the link to take all but the last 8 MiB. `shape` is
// the device shape that the program will read; null means the feed's. A feed is also full while its
// reservation is taken up by copies that have yet to run. After a timeout or any other error
// nothing was put.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_put(ferry_infeed *feed, const ferry_shape *shape,
                                                      const ferry_view *leaves, size_t count,
                                                      int64_t timeout_ns, ferry_cancel *cancel);

// The same, but saves a copy where it can: the elements are lent until `done` is called, by a
// thread of ferry's or the one that reads or drops the item. A refused item never calls it.
// `done` may be null. It gets FERRY_CANCELLED if the item is dropped before any copy of it began.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_lend(ferry_infeed *feed, const ferry_shape *shape,
                                                       const ferry_view *leaves, size_t count,
                                                       ferry_completion_fn *done, void *context,
                                                       int64_t timeout_ns, ferry_cancel *cancel);

// The host end, for a value in the memory of the feed's device, in the form in which programs read
// it. The value never visits the host, so its stored sizes are not checked and its padding is kept.
// The copy is queued on `stream`, and the item can be read once that has run; with a null stream
// the call blocks until then. Device memory for items of up to 256 KiB is not reserved ahead, so
// the first few such calls can wait for the whole device. Otherwise it is like ferry_infeed_put.
FERRY_API FERRY_CHECKED ferry_error *
ferry_infeed_put_from_device(ferry_infeed *feed, ferry_stream *stream, const ferry_shape *shape,
                             const ferry_region *leaves, size_t count, int64_t timeout_ns,
                             ferry_cancel *cancel);

// The arguments of the three calls above, and a tag. Set either `views` or `regions`.
typedef struct ferry_infeed_item {
  size_t struct_size;
  const ferry_shape *shape;
  const ferry_view *views;
  const ferry_region *regions;
  uint64_t count;
  ferry_stream *stream;      // Only with `regions`.
  ferry_completion_fn *done; // Only with `views`. If given, their elements are lent.
  void *context;
  uint64_t tag;
} ferry_infeed_item;

// Puts, lends or puts from the device. A producer that gives its items rising tags learns from the
// stats which of them was read last, whatever else was put or dropped. Other items have the tag 0.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_put_item(ferry_infeed *feed,
                                                           const ferry_infeed_item *item,
                                                           int64_t timeout_ns,
                                                           ferry_cancel *cancel);

// Makes the notifier's descriptor readable, now or later, once the feed may have room for an item
// of `shape`, is closed, or its device has had a fault. Room includes the memory for want of which
// a put has timed out. A null shape means the feed's. If it fails, the notifier is as it was. Does
// not block.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_arm(ferry_infeed *feed, const ferry_shape *shape,
                                                      ferry_notifier *notifier);

// The host end. Queues a mark behind the items so far. A mark takes none of the feed's capacity, so
// this never waits. A closed feed refuses it.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_end_epoch(ferry_infeed *feed);

// The device end. Waits while the feed is empty, then queues the oldest item's copy into `leaves`
// on `stream`, with no other wait; with a null stream it blocks until the copy is done. If the
// item's types, dimensions or layouts are not those of `shape`, it stays and the error names both.
// It passes over marks, which are then gone even if it fails.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_read(ferry_infeed *feed, ferry_stream *stream,
                                                       const ferry_shape *shape,
                                                       const ferry_region *leaves, size_t count,
                                                       int64_t timeout_ns, ferry_cancel *cancel);

// The same, but at a mark it takes that and gives FERRY_OUT_OF_RANGE, as at the end of the data.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_try_read(ferry_infeed *feed, ferry_stream *stream,
                                                           const ferry_shape *shape,
                                                           const ferry_region *leaves, size_t count,
                                                           int64_t timeout_ns,
                                                           ferry_cancel *cancel);

// A read that never waits for an item. It gives 0, and leaves `leaves` alone, if none is ready or
// the feed is closed and drained. On an empty feed it takes no lock, allocates nothing and does not
// check `leaves`.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_poll(ferry_infeed *feed, ferry_stream *stream,
                                                       const ferry_shape *shape,
                                                       const ferry_region *leaves, size_t count,
                                                       int *out_has_item);

// Zero for a feed that one device reads whole, and for null.
FERRY_API size_t ferry_infeed_part_count(const ferry_infeed *feed);

typedef struct ferry_infeed_reader {
  size_t struct_size;
  ferry_device *device;
  int64_t run;            // The same on every device of one launch, and then new. Zero: unknown.
  uint64_t stops_at_mark; // Nonzero: as ferry_infeed_try_read.
} ferry_infeed_reader;

// The device end of a feed that has parts. The devices must make the same reads, and each read has
// one outcome for all of them: the first to come to it takes an item or a mark, meets the end, or
// times out. The item then counts as read. A device may get up to 64 small items or two large ones
// ahead of another, and then waits for it. One that begins a new run gives up the parts that it had
// yet to read, so a failed run leaves none behind. The threads of one device take turns, but their
// runs may overlap only if the feed has a single part.
FERRY_API FERRY_CHECKED ferry_error *
ferry_infeed_read_part(ferry_infeed *feed, const ferry_infeed_reader *reader, ferry_stream *stream,
                       const ferry_shape *shape, const ferry_region *leaves, size_t count,
                       int64_t timeout_ns, ferry_cancel *cancel);

// ferry_infeed_poll for such a feed, with one answer for all the devices. Polls that find nothing
// do not count towards a device's lead, and `timeout_ns` serves only for a wait at that limit. It
// passes over marks, whatever `reader` says.
FERRY_API FERRY_CHECKED ferry_error *
ferry_infeed_poll_part(ferry_infeed *feed, const ferry_infeed_reader *reader, ferry_stream *stream,
                       const ferry_shape *shape, const ferry_region *leaves, size_t count,
                       int64_t timeout_ns, ferry_cancel *cancel, int *out_has_item);

// Drops the items and marks that are queued, all at once, and returns how many items, which the
// stats count as dropped. A put that is waiting goes ahead. It does not wait, but may call lenders'
// completions. Accepts null.
FERRY_API uint64_t ferry_infeed_clear(ferry_infeed *feed);

// Undoes a close, for those who hold the feed: its name stays free. A feed that was cancelled stays
// closed, and gives FERRY_CANCELLED. Does not block.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_reopen(ferry_infeed *feed);

// Wakes every waiter and frees the name. With a `reason`, which is only borrowed, calls fail with
// that where they would have given FERRY_OUT_OF_RANGE. Only the first close counts. Accepts null.
FERRY_API void ferry_infeed_close(ferry_infeed *feed, const ferry_error *reason);

// Closes the feed and drops what is queued. Every read, from now on or still waiting, fails with
// FERRY_CANCELLED and `reason`, even if the feed was closed before. The host end finds a closed
// feed. Only the first cancel counts. It does not wait, but may call lenders' completions. Both
// arguments may be null.
FERRY_API void ferry_infeed_cancel(ferry_infeed *feed, const char *reason);

// Frees the name for another feed, and leaves this one open for those who hold it. Accepts null.
FERRY_API void ferry_infeed_free_name(ferry_infeed *feed);

// Set `struct_size` first. Does not block.
FERRY_API FERRY_CHECKED ferry_error *ferry_infeed_get_stats(ferry_infeed *feed,
                                                            ferry_feed_stats *out_stats);

#ifdef __cplusplus
}
#endif

#endif
