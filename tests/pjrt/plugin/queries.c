// What the stand-in plugin says about a buffer. Each is a ready vector of s32.
#include <string.h>

#include "pjrt/plugin/plugin.h"

static PJRT_Error *get_type(PJRT_Buffer_ElementType_Args *args) {
  ENTER(PJRT_Buffer_ElementType);
  args->type =
      controls.buffer_type != 0 ? (PJRT_Buffer_Type)controls.buffer_type : PJRT_Buffer_Type_S32;
  return NULL;
}

static PJRT_Error *get_dims(PJRT_Buffer_Dimensions_Args *args) {
  ENTER(PJRT_Buffer_Dimensions);
  args->dims = &args->buffer->length;
  args->num_dims = 1;
  return NULL;
}

static PJRT_Error *get_dynamic_axes(PJRT_Buffer_DynamicDimensionIndices_Args *args) {
  ENTER(PJRT_Buffer_DynamicDimensionIndices);
  args->num_dynamic_dims = 0;
  return NULL;
}

static PJRT_Error *get_layout(PJRT_Buffer_GetMemoryLayout_Args *args) {
  ENTER(PJRT_Buffer_GetMemoryLayout);
  static const int64_t order = 0;
  args->layout.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
  args->layout.tiled = (PJRT_Buffer_MemoryLayout_Tiled){
      .minor_to_major = &order, .minor_to_major_size = 1, .num_tiles = controls.buffer_tiles};
  return NULL;
}

static PJRT_Error *get_size(PJRT_Buffer_OnDeviceSizeInBytes_Args *args) {
  ENTER(PJRT_Buffer_OnDeviceSizeInBytes);
  args->on_device_size_in_bytes = (size_t)args->buffer->length * sizeof(int32_t);
  return NULL;
}

static PJRT_Error *get_device(PJRT_Buffer_Device_Args *args) {
  ENTER(PJRT_Buffer_Device);
  args->device = devices[args->buffer->device->index];
  return NULL;
}

static PJRT_Error *get_memory(PJRT_Buffer_Memory_Args *args) {
  ENTER(PJRT_Buffer_Memory);
  args->memory = (PJRT_Memory *)devices[args->buffer->device->index];
  return NULL;
}

static PJRT_Error *get_memory_kind(PJRT_Memory_Kind_Args *args) {
  ENTER(PJRT_Memory_Kind);
  args->kind = "device";
  args->kind_size = strlen(args->kind);
  return NULL;
}

static PJRT_Error *is_deleted(PJRT_Buffer_IsDeleted_Args *args) {
  ENTER(PJRT_Buffer_IsDeleted);
  args->is_deleted = false;
  return NULL;
}

static PJRT_Error *get_ready_event(PJRT_Buffer_ReadyEvent_Args *args) {
  ENTER(PJRT_Buffer_ReadyEvent);
  args->event = create_object(sizeof *args->event);
  return NULL;
}

void list_buffer_queries(PJRT_Api *api) {
  api->PJRT_Buffer_ElementType = get_type;
  api->PJRT_Buffer_Dimensions = get_dims;
  api->PJRT_Buffer_DynamicDimensionIndices = get_dynamic_axes;
  api->PJRT_Buffer_GetMemoryLayout = get_layout;
  api->PJRT_Buffer_OnDeviceSizeInBytes = get_size;
  api->PJRT_Buffer_Device = get_device;
  api->PJRT_Buffer_Memory = get_memory;
  api->PJRT_Memory_Kind = get_memory_kind;
  api->PJRT_Buffer_IsDeleted = is_deleted;
  api->PJRT_Buffer_ReadyEvent = get_ready_event;
}
