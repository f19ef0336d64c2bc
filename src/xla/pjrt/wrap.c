// This file makes a ferry buffer over a PJRT_Buffer that the caller owns.
#include <stdlib.h>

#include "base/sized.h"
#include "xla/pjrt/array.h"
#include "xla/pjrt/devices.h"

// The plugin reports to this, perhaps long after the wait has been given up.
typedef struct ready_report {
  atomic_int references; // The waiter holds one, and the plugin another.
  const PJRT_Api *api;
  ferry_event *reported; // It completes with no error, so that a timeout can be told apart.
  ferry_error *error;
} ready_report;

static void release_report(ready_report *self) {
  if (atomic_fetch_sub(&self->references, 1) == 1) {
    ferry_event_release(self->reported);
    ferry_error_destroy(self->error);
    free(self);
  }
}

static void note_ready(PJRT_Error *error, void *context) {
  ready_report *self = context;
  self->error = fy_plugin_error(self->api, error);
  ferry_event_complete(self->reported, NULL);
  release_report(self);
}

static ferry_error *subscribe(ready_report *self, PJRT_Buffer *handle) {
  FY_TRY(ferry_event_create(&self->reported));
  PJRT_Buffer_ReadyEvent_Args ready = {.buffer = handle};
  FY_TRY(FY_PJRT_CALL(self->api, PJRT_Buffer_ReadyEvent, &ready));
  atomic_fetch_add(&self->references, 1);
  ferry_error *error = FY_PJRT_DO(self->api, PJRT_Event_OnReady, .event = ready.event,
                                  .callback = note_ready, .user_arg = self);
  if (error != NULL) {
    atomic_fetch_sub(&self->references, 1);
  }
  FY_PJRT_FREE(self->api, PJRT_Event_Destroy, .event = ready.event);
  return error;
}

static ferry_error *wait_until_ready(const PJRT_Api *api, PJRT_Buffer *handle, int64_t timeout_ns,
                                     ferry_cancel *cancel) {
  ready_report *self = malloc(sizeof *self);
  if (self == NULL) {
    return fy_out_of_memory();
  }
  *self = (ready_report){.references = 1, .api = api};
  ferry_error *error = subscribe(self, handle);
  if (error == NULL) {
    error = ferry_event_wait(self->reported, timeout_ns, cancel);
    error = error ? fy_error_wrap(error, "it is not ready") : NULL;
  }
  if (error == NULL && self->error != NULL) {
    error = fy_error_wrap(self->error, "what was to fill it failed");
    self->error = NULL;
  }
  release_report(self);
  return error;
}

static ferry_error *check_not_deleted(const PJRT_Api *api, PJRT_Buffer *handle) {
  PJRT_Buffer_IsDeleted_Args state = {.buffer = handle};
  FY_TRY(FY_PJRT_CALL(api, PJRT_Buffer_IsDeleted, &state));
  return state.is_deleted ? fy_error(FERRY_FAILED_PRECONDITION, "it has been deleted or donated")
                          : NULL;
}

static ferry_error *find_lane(const ferry_pjrt_client *client, PJRT_Buffer *handle,
                              size_t *out_lane) {
  PJRT_Buffer_Device_Args place = {.buffer = handle};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Buffer_Device, &place));
  *out_lane = fy_client_lane_of_theirs(client, place.device);
  if (*out_lane < client->device_count) {
    return NULL;
  }
  PJRT_Client_AddressableDevices_Args list = {.client = client->handle};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Client_AddressableDevices, &list));
  for (size_t i = 0; i < list.num_addressable_devices; i++) {
    if (list.addressable_devices[i] == place.device) {
      return fy_error(FERRY_INVALID_ARGUMENT, "it is on device %zu, and the client has %zu%s", i,
                      client->device_count, fy_client_explain_device_count(client));
    }
  }
  return fy_error(FERRY_INVALID_ARGUMENT, "it belongs to another client");
}

// All of the CPU's kinds of memory are the same to ferry. A GPU's other kinds are on the host,
// where a copy from the device cannot read them.
static ferry_error *check_memory(const ferry_pjrt_client *client, size_t lane,
                                 PJRT_Buffer *handle) {
  PJRT_Buffer_Memory_Args place = {.buffer = handle};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Buffer_Memory, &place));
  if (client->platform == FERRY_PLATFORM_HOST || place.memory == client->devices[lane].memory) {
    return NULL;
  }
  PJRT_Memory_Kind_Args kind = {.memory = place.memory};
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Memory_Kind, &kind));
  return fy_error(FERRY_INVALID_ARGUMENT,
                  "it is in the memory \"%.*s\", and ferry's transfers need the device's own. Use "
                  "PJRT_Buffer_ToHostBuffer, or PJRT_Buffer_CopyToMemory first",
                  (int)kind.kind_size, kind.kind);
}

static ferry_error *read_layout(const PJRT_Api *api, PJRT_Buffer *handle, size_t rank,
                                ferry_array_options *options) {
  PJRT_Buffer_GetMemoryLayout_Args query = {.buffer = handle};
  FY_TRY(FY_PJRT_CALL(api, PJRT_Buffer_GetMemoryLayout, &query));
  const PJRT_Buffer_MemoryLayout_Tiled *order = &query.layout.tiled;
  if (query.layout.type != PJRT_Buffer_MemoryLayout_Type_Tiled || order->num_tiles > 0 ||
      order->minor_to_major_size != rank) {
    return fy_error(FERRY_UNIMPLEMENTED, "its layout has tiles or strides");
  }
  options->minor_to_major = order->minor_to_major;

  PJRT_Buffer_DynamicDimensionIndices_Args dynamic = {.buffer = handle};
  FY_TRY(FY_PJRT_CALL(api, PJRT_Buffer_DynamicDimensionIndices, &dynamic));
  for (size_t i = 0; i < dynamic.num_dynamic_dims; i++) {
    options->dynamic_axes |= UINT64_C(1) << dynamic.dynamic_dim_indices[i];
  }
  return NULL;
}

// Gives the shape as PJRT describes it, which says nothing of packed elements.
static ferry_error *read_shape(const PJRT_Api *api, PJRT_Buffer *handle, ferry_shape **out_shape) {
  PJRT_Buffer_ElementType_Args element = {.buffer = handle};
  FY_TRY(FY_PJRT_CALL(api, PJRT_Buffer_ElementType, &element));
  ferry_type type = fy_array_type(element.type);
  if (type == FERRY_TYPE_INVALID) {
    return fy_error(FERRY_UNIMPLEMENTED, "ferry lacks its element type, PJRT's number %d",
                    (int)element.type);
  }
  // XLA aborts the process when it is asked for a token's layout.
  if (type == FERRY_TYPE_TOKEN) {
    return ferry_shape_create_array(type, 0, NULL, NULL, out_shape);
  }
  PJRT_Buffer_Dimensions_Args bounds = {.buffer = handle};
  FY_TRY(FY_PJRT_CALL(api, PJRT_Buffer_Dimensions, &bounds));
  if (bounds.num_dims > FERRY_MAX_RANK) {
    return fy_error(FERRY_INVALID_ARGUMENT, "it has rank %zu, and the limit is %d", bounds.num_dims,
                    FERRY_MAX_RANK);
  }
  ferry_array_options options = {.struct_size = sizeof options};
  FY_TRY(read_layout(api, handle, bounds.num_dims, &options));
  return ferry_shape_create_array(type, (int32_t)bounds.num_dims, bounds.dims, &options, out_shape);
}

// The CPU plugin's count leaves out a dynamic array's stored sizes, although its memory has them.
static bool has_size(const ferry_shape *shape, size_t bytes) {
  size_t whole = (size_t)ferry_shape_device_bytes(shape, 0);
  size_t sizes =
      ferry_shape_dynamic_axes(shape) ? (size_t)ferry_shape_rank(shape) * sizeof(int32_t) : 0;
  return bytes == whole || bytes + sizes == whole;
}

// Only the buffer's size tells whether its layout has E(n).
static ferry_error *choose_packing(const PJRT_Api *api, PJRT_Buffer *handle,
                                   const ferry_shape *plain, const ferry_shape *packed,
                                   const ferry_shape **out_shape) {
  PJRT_Buffer_OnDeviceSizeInBytes_Args size = {.buffer = handle};
  if (ferry_shape_type(plain) != FERRY_TYPE_TOKEN) {
    FY_TRY(FY_PJRT_CALL(api, PJRT_Buffer_OnDeviceSizeInBytes, &size));
  }
  *out_shape = has_size(packed, size.on_device_size_in_bytes) ? packed : plain;
  if (has_size(*out_shape, size.on_device_size_in_bytes)) {
    return NULL;
  }
  char text[256];
  ferry_shape_print(packed, text, sizeof text);
  return fy_error(FERRY_UNIMPLEMENTED, "it has %zu bytes, and a dense %s has %zu",
                  size.on_device_size_in_bytes, text, (size_t)ferry_shape_device_bytes(packed, 0));
}

static ferry_error *wrap(ferry_pjrt_client *client, PJRT_Buffer *handle,
                         const ferry_pjrt_wrap_options *options, int64_t timeout_ns,
                         ferry_cancel *cancel, ferry_buffer **out_buffer) {
  size_t lane;
  ferry_error *error = fy_plugin_check_buffer_queries(client->api);
  if (error != NULL) {
    return fy_error_wrap(error, "the plugin cannot describe it");
  }
  FY_TRY(check_not_deleted(client->api, handle));
  FY_TRY(find_lane(client, handle, &lane));
  FY_TRY(check_memory(client, lane, handle));
  FY_TRY(wait_until_ready(client->api, handle, timeout_ns, cancel));
  ferry_shape *plain = NULL;
  ferry_shape *packed = NULL;
  const ferry_shape *shape = NULL;
  FY_TRY(read_shape(client->api, handle, &plain));
  error = ferry_shape_to_device(plain, &packed);
  error = error ? error : choose_packing(client->api, handle, plain, packed, &shape);
  error = error ? error : fy_array_wrap(client, lane, shape, handle, options, out_buffer);
  ferry_shape_release(plain);
  ferry_shape_release(packed);
  return error;
}

ferry_error *ferry_pjrt_buffer_wrap(ferry_pjrt_client *client, PJRT_Buffer *handle,
                                    const ferry_pjrt_wrap_options *options, int64_t timeout_ns,
                                    ferry_cancel *cancel, ferry_buffer **out_buffer) {
  FY_REQUIRE(client);
  FY_REQUIRE(handle);
  FY_REQUIRE(out_buffer);
  FY_TRY(fy_client_check_process());
  ferry_pjrt_wrap_options known;
  FY_TRY(fy_sized_read("ferry_pjrt_wrap_options", &known, sizeof known, options));
  ferry_error *error = wrap(client, handle, &known, timeout_ns, cancel, out_buffer);
  return error ? fy_error_wrap(error, "wrapping a PJRT buffer") : NULL;
}
