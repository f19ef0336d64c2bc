// The device end of an infeed that has parts.
#include "base/sized.h"
#include "feed/scatter.h"
#include "infeed/infeed.h"

size_t ferry_infeed_part_count(const ferry_infeed *feed) {
  const fy_parts *parts = feed ? ((const fy_feed *)feed)->parts : NULL;
  return parts ? parts->count : 0;
}

// All that can be wrong with the call is found here, before the device has a share in an item.
static ferry_error *check(const fy_feed_args *args, const fy_part *part) {
  FY_TRY(fy_check_shape(args->shape));
  if (!fy_shape_same_elements(part->shape, args->shape)) {
    return fy_error(FERRY_INVALID_ARGUMENT, "the program reads %s, but the part of %s is %s",
                    fy_shape_brief(args->shape).text, part->device->label,
                    fy_shape_brief(part->shape).text);
  }
  return fy_infeed_check_regions(args, "the program reads");
}

static ferry_error *read_in_turn(fy_feed_call *call, const ferry_infeed_reader *reader,
                                 size_t index) {
  fy_feed *feed = call->args.feed;
  fy_claims *claims = &feed->parts->claims;
  for (;;) {
    fy_read_claim *claim;
    FY_TRY(fy_claims_take(claims, &feed->queue, index, reader->run, &call->wait, &claim));
    if (!fy_item_is_mark(claim->item)) {
      return fy_scatter_read(call, &feed->parts->list[index], claim);
    }
    fy_claims_pass(claims, index);
    fy_read_claim_release(claim);
    FY_TRY(reader->stops_at_mark ? fy_end_of_epoch() : NULL);
  }
}

static ferry_error *read_part(fy_feed_call *call, const ferry_infeed_reader *reader) {
  fy_feed *feed = call->args.feed;
  fy_part *part = feed->parts ? fy_parts_find(feed->parts, reader->device) : NULL;
  if (part == NULL) {
    return fy_error(FERRY_INVALID_ARGUMENT, "it has no part for %s", reader->device->label);
  }
  FY_TRY(check(&call->args, part));
  FY_TRY(fy_cancel_reason(call->wait.fault));
  if (!fy_works_in_place(part->device, call->args.stream)) {
    FY_TRY(fy_stream_lease_open(part->device, call->args.stream, FY_HOST_TO_DEVICE, &call->lease));
  }
  size_t index = (size_t)(part - feed->parts->list);
  FY_TRY(fy_claims_enter(&feed->parts->claims, index, &call->wait));
  ferry_error *error = read_in_turn(call, reader, index);
  fy_claims_leave(&feed->parts->claims, index);
  return error;
}

ferry_error *ferry_infeed_read_part(ferry_infeed *feed, const ferry_infeed_reader *reader,
                                    ferry_stream *stream, const ferry_shape *shape,
                                    const ferry_region *leaves, size_t count, int64_t timeout_ns,
                                    ferry_cancel *cancel) {
  FY_REQUIRE(feed);
  FY_REQUIRE(reader);
  FY_REQUIRE(shape);
  ferry_infeed_reader known;
  FY_TRY(fy_sized_read("ferry_infeed_reader", &known, sizeof known, reader));
  FY_REQUIRE(known.device);
  FY_TRY(fy_feed_check_call(timeout_ns));
  fy_feed *base = (fy_feed *)feed;
  fy_feed_call call = {
      .args = {base, shape, .regions = leaves, .count = count, .stream = stream, .cancel = cancel},
      .end = FY_DEVICE_END,
      .wait = fy_device_wait(known.device, timeout_ns, cancel)};
  call.wait.totals = &base->waits[FY_DEVICE_END];
  call.wait.closed = &base->cancelled;
  const fy_trace_hooks *trace = fy_trace_begin("ferry infeed read");
  ferry_error *error = read_part(&call, &known);
  fy_stream_lease_close(&call.lease);
  fy_trace_end(trace);
  return error ? fy_feed_explain(base, "reading", &call.wait, error) : NULL;
}
