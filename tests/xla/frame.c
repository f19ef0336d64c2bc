#include "xla/frame.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(bool condition, const char *what) {
  if (!condition) {
    (void)fprintf(stderr, "bad test frame: %s\n", what);
    abort();
  }
}

static XLA_FFI_Error *create_error(XLA_FFI_Error_Create_Args *args) {
  return (XLA_FFI_Error *)ferry_error_create((ferry_code)args->errc, args->message);
}

static void destroy_error(XLA_FFI_Error_Destroy_Args *args) {
  ferry_error_destroy((ferry_error *)args->error);
}

static XLA_FFI_Error *get_stream(XLA_FFI_Stream_Get_Args *args) {
  args->stream = ((frame *)args->ctx)->stream;
  return args->stream ? NULL
                      : (XLA_FFI_Error *)ferry_error_create(FERRY_UNIMPLEMENTED, "not a GPU");
}

static XLA_FFI_Error *get_run_id(XLA_FFI_RunId_Get_Args *args) {
  args->run_id = ((frame *)args->ctx)->run_id;
  return NULL;
}

static XLA_FFI_Error *get_ordinal(XLA_FFI_DeviceOrdinal_Get_Args *args) {
  args->device_ordinal = ((frame *)args->ctx)->xla_ordinal;
  return NULL;
}

// As demanding as any runtime: from FFI 0.4 a code follows the message, whatever the header says.
static void get_details(XLA_FFI_Error_GetDetails_Args *args) {
  XLA_FFI_Error_Code code = (XLA_FFI_Error_Code)ferry_error_code((ferry_error *)args->error);
  size_t code_offset = XLA_FFI_STRUCT_SIZE(XLA_FFI_Error_GetDetails_Args, message);
  require(args->struct_size >= code_offset + sizeof code, "no room for an error's code");
  args->message = ferry_error_message((ferry_error *)args->error);
  memcpy((char *)args + code_offset, &code, sizeof code);
}

static XLA_FFI_Error *allocate(XLA_FFI_DeviceMemory_Allocate_Args *args) {
  frame *call = (frame *)args->ctx;
  if (call->scratch == NULL || args->alignment > 16) {
    return (XLA_FFI_Error *)ferry_error_create(FERRY_RESOURCE_EXHAUSTED, "no such memory");
  }
  call->scratch_bytes_in_use += args->size;
  args->data = call->scratch;
  return NULL;
}

static XLA_FFI_Error *deallocate(XLA_FFI_DeviceMemory_Free_Args *args) {
  frame *call = (frame *)args->ctx;
  require(args->data == call->scratch, "freeing memory that XLA did not give");
  call->scratch_bytes_in_use -= args->size;
  return NULL;
}

const XLA_FFI_Api frame_api = {
    .struct_size = XLA_FFI_Api_STRUCT_SIZE,
    .api_version = {.struct_size = XLA_FFI_Api_Version_STRUCT_SIZE,
                    .major_version = XLA_FFI_API_MAJOR,
                    .minor_version = XLA_FFI_API_MINOR},
    .XLA_FFI_Error_Create = create_error,
    .XLA_FFI_Error_GetDetails = get_details,
    .XLA_FFI_Error_Destroy = destroy_error,
    .XLA_FFI_Stream_Get = get_stream,
    .XLA_FFI_DeviceMemory_Allocate = allocate,
    .XLA_FFI_DeviceMemory_Free = deallocate,
    .XLA_FFI_RunId_Get = get_run_id,
    .XLA_FFI_DeviceOrdinal_Get = get_ordinal,
};

XLA_FFI_Handler *frame_find_handler(const char *target, ferry_platform platform) {
  const ferry_xla_handler *handler;
  for (size_t i = 0; (handler = ferry_xla_get_handler(i)) != NULL; i++) {
    if (handler->platform == platform && strcmp(handler->target, target) == 0) {
      return (XLA_FFI_Handler *)handler->execute;
    }
  }
  return NULL;
}

void frame_begin(frame *call, const char *target, ferry_platform platform) {
  static _Atomic int64_t runs;
  memset(call, 0, sizeof *call);
  call->handler = frame_find_handler(target, platform);
  call->stage = XLA_FFI_ExecutionStage_EXECUTE;
  call->run_id = atomic_fetch_add(&runs, 1) + 1;
  require(call->handler != NULL, target);
}

frame_attribute *frame_set(frame *call, const char *name, XLA_FFI_AttrType kind) {
  size_t index = 0;
  while (index < call->attribute_count && strcmp(call->attributes[index].name.ptr, name) != 0) {
    index++;
  }
  require(index < FRAME_MAX_ATTRIBUTES, "too many attributes");
  call->attribute_count += index == call->attribute_count;
  call->attributes[index] = (frame_attribute){.name = {name, strlen(name)}, .kind = kind};
  return &call->attributes[index];
}

void frame_set_bytes(frame *call, const char *name, const void *data, size_t bytes) {
  frame_set(call, name, XLA_FFI_AttrType_STRING)->value.string = (XLA_FFI_ByteSpan){data, bytes};
}

void frame_set_string(frame *call, const char *name, const char *text) {
  frame_set_bytes(call, name, text, strlen(text));
}

void frame_set_scalar(frame *call, const char *name, ferry_type type, int64_t bits) {
  frame_attribute *attribute = frame_set(call, name, XLA_FFI_AttrType_SCALAR);
  attribute->number = bits;
  attribute->value.scalar = (XLA_FFI_Scalar){(XLA_FFI_DataType)type, &attribute->number};
}

void frame_set_integer(frame *call, const char *name, int64_t value) {
  frame_set_scalar(call, name, FERRY_TYPE_S64, value);
}

void frame_add_leaf(frame_buffers *side, const ferry_shape *leaf, void *data) {
  size_t index = side->count++;
  int32_t rank = ferry_shape_rank(leaf);
  require(index < FRAME_MAX_BUFFERS && rank <= FRAME_MAX_RANK, "too many buffers or dimensions");
  for (int32_t axis = 0; axis < rank; axis++) {
    side->dims[index][axis] = ferry_shape_dims(leaf)[axis];
  }
  side->buffers[index] = (XLA_FFI_Buffer){.struct_size = XLA_FFI_Buffer_STRUCT_SIZE,
                                          .dtype = (XLA_FFI_DataType)ferry_shape_type(leaf),
                                          .data = data,
                                          .rank = rank,
                                          .dims = side->dims[index]};
  side->pointers[index] = &side->buffers[index];
}

void frame_add(frame_buffers *side, const char *shape_text, void *data) {
  ferry_shape *leaf = NULL;
  require(ferry_shape_parse(shape_text, strlen(shape_text), &leaf) == NULL, shape_text);
  frame_add_leaf(side, leaf, data);
  ferry_shape_release(leaf);
}

XLA_FFI_Attrs frame_list_attributes(frame *call) {
  for (size_t i = 0; i < call->attribute_count; i++) {
    frame_attribute *attribute = &call->attributes[i];
    size_t place = 0;
    for (size_t j = 0; j < call->attribute_count; j++) {
      place += strcmp(call->attributes[j].name.ptr, attribute->name.ptr) < 0;
    }
    call->kinds[place] = attribute->kind;
    call->names[place] = &attribute->name;
    call->values[place] = &attribute->value;
  }
  return (XLA_FFI_Attrs){XLA_FFI_Attrs_STRUCT_SIZE,
                         NULL,
                         (int64_t)call->attribute_count,
                         call->kinds,
                         call->names,
                         call->values};
}

void frame_set_dictionary(frame *call, const char *name, frame *members) {
  frame_set(call, name, XLA_FFI_AttrType_DICTIONARY)->value.dictionary =
      frame_list_attributes(members);
}

ferry_error *frame_call(frame *call) {
  XLA_FFI_ArgType operand_types[FRAME_MAX_BUFFERS];
  XLA_FFI_RetType result_types[FRAME_MAX_BUFFERS];
  for (size_t i = 0; i < FRAME_MAX_BUFFERS; i++) {
    operand_types[i] = XLA_FFI_ArgType_BUFFER;
    result_types[i] = XLA_FFI_RetType_BUFFER;
  }
  XLA_FFI_CallFrame built = {.struct_size = XLA_FFI_CallFrame_STRUCT_SIZE,
                             .api = &frame_api,
                             .ctx = (void *)call,
                             .stage = call->stage,
                             .args = {XLA_FFI_Args_STRUCT_SIZE, NULL, (int64_t)call->operands.count,
                                      operand_types, call->operands.pointers},
                             .rets = {XLA_FFI_Rets_STRUCT_SIZE, NULL, (int64_t)call->results.count,
                                      result_types, call->results.pointers},
                             .attrs = frame_list_attributes(call)};
  return (ferry_error *)call->handler(&built);
}
