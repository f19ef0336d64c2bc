#include "xla/ffi/results.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "ferry/buffer.h"

// Queued uploads borrow their source, so it is a constant, repeated by strides of zero.
static const int64_t zero_strides[FERRY_MAX_RANK];
static const char zero_element[16];
static const char one_byte = 1;

static ferry_error *wrap_bytes(const fy_call *call, ferry_region region,
                               ferry_buffer **out_buffer) {
  int64_t length = (int64_t)region.size_bytes;
  ferry_shape *shape;
  FY_TRY(ferry_shape_create_array(FERRY_TYPE_U8, 1, &length, NULL, &shape));
  ferry_error *error = ferry_buffer_wrap(call->device, shape, &region, 1, NULL, out_buffer);
  ferry_shape_release(shape);
  return error;
}

static ferry_error *fill(const fy_call *call, ferry_region region, const char *constant) {
  if (call->stream == NULL) {
    memset(region.data, *constant, region.size_bytes);
    return NULL;
  }
  int64_t length = (int64_t)region.size_bytes;
  ferry_view view = {(void *)constant, FERRY_TYPE_U8, 1, &length, zero_strides};
  ferry_buffer *buffer;
  FY_TRY(wrap_bytes(call, region, &buffer));
  ferry_error *error = ferry_buffer_upload_async(buffer, call->stream, &view, 1, NULL, NULL, NULL);
  ferry_buffer_release(buffer);
  return error;
}

// Moves a region's bytes to or from `host`, and waits for them.
static ferry_error *exchange(const fy_call *call, ferry_region region, void *host, bool is_upload) {
  if (call->stream == NULL) {
    memcpy(is_upload ? region.data : host, is_upload ? host : region.data, region.size_bytes);
    return NULL;
  }
  int64_t length = (int64_t)region.size_bytes;
  ferry_view view = {host, FERRY_TYPE_U8, 1, &length, NULL};
  ferry_buffer *buffer;
  FY_TRY(wrap_bytes(call, region, &buffer));
  ferry_error *error = is_upload ? ferry_buffer_upload(buffer, call->stream, &view, 1)
                                 : ferry_buffer_download(buffer, call->stream, &view, 1, NULL);
  ferry_buffer_release(buffer);
  return error;
}

ferry_error *fy_results_set_flag(const fy_call *call, ferry_region flag, bool value) {
  return fill(call, flag, value ? &one_byte : zero_element);
}

static void view_zeros(const fy_declared_item *item, ferry_view *views, int64_t *dims) {
  for (size_t i = 0; i < item->leaf_count; i++) {
    const ferry_shape *leaf = ferry_shape_leaf(item->shape, i);
    views[i] = (ferry_view){(void *)zero_element, (int32_t)ferry_shape_type(leaf),
                            ferry_shape_rank(leaf), dims, zero_strides};
    for (int32_t axis = 0; axis < views[i].rank; axis++) {
      *dims++ = ferry_shape_dynamic_axes(leaf) >> axis & 1 ? 0 : ferry_shape_dims(leaf)[axis];
    }
  }
}

static ferry_error *upload_item(const fy_call *call, const fy_declared_item *item,
                                const ferry_view *views) {
  size_t count = item->leaf_count;
  ferry_buffer *buffer;
  FY_TRY(ferry_buffer_wrap(call->device, item->shape, item->regions, count, NULL, &buffer));
  ferry_error *error =
      call->stream ? ferry_buffer_upload_async(buffer, call->stream, views, count, NULL, NULL, NULL)
                   : ferry_buffer_upload(buffer, NULL, views, count);
  ferry_buffer_release(buffer);
  return error;
}

ferry_error *fy_results_clear_item(const fy_call *call, const fy_declared_item *item) {
  ferry_view *views = calloc(fy_max(item->leaf_count, 1), sizeof *views);
  int64_t *dims = calloc(fy_max(ferry_shape_dim_count(item->shape), 1), sizeof *dims);
  ferry_error *error;
  if (views != NULL && dims != NULL) {
    view_zeros(item, views, dims);
    error = upload_item(call, item, views);
  } else {
    error = fy_out_of_memory();
  }
  free(views);
  free(dims);
  return error;
}

// The length of the longest start of `text` that fits, and that splits no UTF-8 character.
static size_t fitting_length(const char *text, size_t room) {
  size_t length = strnlen(text, room);
  while (length > 0 && ((unsigned char)text[length] & 0xC0) == 0x80) {
    length--;
  }
  return length;
}

ferry_error *fy_results_set_status(const fy_call *call, ferry_region status, ferry_error *outcome) {
  if (outcome == NULL) {
    return fill(call, status, zero_element);
  }
  char *bytes = calloc(status.size_bytes, 1);
  if (bytes == NULL) {
    return outcome;
  }
  outcome = fy_call_explain(call, outcome);
  const char *message = ferry_error_message(outcome);
  bytes[0] = (char)ferry_error_code(outcome);
  memcpy(bytes + 1, message, fitting_length(message, status.size_bytes - 1));
  ferry_error *error = exchange(call, status, bytes, true);
  if (error != NULL) {
    error = fy_error_wrap(error, "storing the status \"%s\"", message);
  }
  free(bytes);
  ferry_error_destroy(outcome);
  return error;
}

// `statuses` has one byte to spare.
static ferry_error *first_failure(char *statuses, size_t rows, size_t row_bytes) {
  for (char *row = statuses; row < statuses + rows * row_bytes; row += row_bytes) {
    if (row[0] != FERRY_OK) {
      row[row_bytes] = '\0';
      return ferry_error_create((ferry_code)(unsigned char)row[0], row + 1);
    }
  }
  return NULL;
}

// It ignores a failure elsewhere in the run, so that every device reports the status itself.
static ferry_error *execute_raise(void *state, fy_call *call) {
  (void)state;
  ferry_region statuses;
  size_t rows;
  FY_TRY(fy_buffers_take_tokens(&call->operands, 1));
  FY_TRY(fy_buffers_take_status(&call->operands, &statuses, &rows));
  FY_TRY(fy_buffers_take_tokens(&call->results, 0));
  char *bytes = malloc(statuses.size_bytes + 1);
  if (bytes == NULL) {
    return fy_out_of_memory();
  }
  ferry_error *error = exchange(call, statuses, bytes, false);
  if (error == NULL) {
    error = first_failure(bytes, rows, statuses.size_bytes / rows);
  }
  free(bytes);
  return error;
}

const fy_target fy_raise_target = {
    .name = "ferry_raise",
    .attributes = (const char *const[]){NULL},
    .execute = execute_raise,
};
