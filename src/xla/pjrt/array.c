#include "xla/pjrt/array.h"

#include <search.h>
#include <stdalign.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "xla/pjrt/buffer_lock.h"

#define PAIR(type) [FERRY_TYPE_##type] = PJRT_Buffer_Type_##type
static const PJRT_Buffer_Type plugin_types[] = {
    PAIR(PRED),       PAIR(S2),
    PAIR(S4),         PAIR(S8),
    PAIR(S16),        PAIR(S32),
    PAIR(S64),        PAIR(U2),
    PAIR(U4),         PAIR(U8),
    PAIR(U16),        PAIR(U32),
    PAIR(U64),        PAIR(F16),
    PAIR(F32),        PAIR(F64),
    PAIR(BF16),       PAIR(C64),
    PAIR(C128),       PAIR(F8E5M2),
    PAIR(F8E4M3FN),   PAIR(F8E4M3B11FNUZ),
    PAIR(F8E5M2FNUZ), PAIR(F8E4M3FNUZ),
    PAIR(F8E4M3),     PAIR(F8E3M4),
    PAIR(F8E8M0FNU),  PAIR(F4E2M1FN),
};

// The oldest header that ferry builds with has no names for these. A plugin aborts on a number that
// it does not know, so each has the first minor version of PJRT in which it may be passed.
static const struct {
  ferry_type ours;
  int theirs;
  int minor_version;
} later_types[] = {
    {FERRY_TYPE_S1, 30, 94},        {FERRY_TYPE_U1, 31, 94},         {FERRY_TYPE_F6E2M3FN, 32, 115},
    {FERRY_TYPE_F6E3M2FN, 33, 115}, {FERRY_TYPE_F8E5M3FNU, 34, 118},
};

static ferry_error *find_plugin_type(const PJRT_Api *api, ferry_type type,
                                     PJRT_Buffer_Type *out_type) {
  for (size_t i = 0; i < FY_COUNT_OF(later_types); i++) {
    if (later_types[i].ours != type) {
      continue;
    }
    if (api->pjrt_api_version.minor_version < later_types[i].minor_version) {
      return fy_error(FERRY_UNIMPLEMENTED,
                      "the plugin has PJRT 0.%d, and before 0.%d it takes an array of %s only if "
                      "that is an earlier result",
                      api->pjrt_api_version.minor_version, later_types[i].minor_version,
                      ferry_type_name(type));
    }
    *out_type = (PJRT_Buffer_Type)later_types[i].theirs;
    return NULL;
  }
  *out_type = plugin_types[type];
  return NULL;
}

ferry_type fy_array_type(PJRT_Buffer_Type type) {
  for (size_t i = 0; type != PJRT_Buffer_Type_INVALID && i < FY_COUNT_OF(plugin_types); i++) {
    if (plugin_types[i] == type) {
      return (ferry_type)i;
    }
  }
  for (size_t i = 0; i < FY_COUNT_OF(later_types); i++) {
    if (later_types[i].theirs == (int)type) {
      return later_types[i].ours;
    }
  }
  return type == PJRT_Buffer_Type_TOKEN ? FERRY_TYPE_TOKEN : FERRY_TYPE_INVALID;
}

static int compare_wrappers(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)((const fy_array *)left)->wrapper;
  uintptr_t b = (uintptr_t)((const fy_array *)right)->wrapper;
  return (a > b) - (a < b);
}

// Returns an array that owns `handle` unless it is borrowed. If memory runs out it destroys a
// handle that it would have owned, and returns null.
static fy_array *create_array(ferry_pjrt_client *client, PJRT_Buffer *handle, bool is_borrowed) {
  fy_array *array = malloc(sizeof *array);
  if (array == NULL) {
    if (!is_borrowed) {
      FY_PJRT_FREE(client->api, PJRT_Buffer_Destroy, .buffer = handle);
    }
    return NULL;
  }
  *array =
      (fy_array){.references = 1, .client = client, .handle = handle, .is_borrowed = is_borrowed};
  atomic_fetch_add(&client->references, 1);
  return array;
}

static ferry_error *set_held_in_place(fy_array *array, bool is_held) {
  if (array->is_held_in_place == is_held) {
    return NULL;
  }
  const PJRT_Api *api = array->client->api;
  fy_buffer_lock lock = {.handle = array->handle};
  if (array->is_borrowed) {
    fy_buffer_lock_acquire(&lock);
  }
  ferry_error *error =
      is_held
          ? FY_PJRT_DO(api, PJRT_Buffer_IncreaseExternalReferenceCount, .buffer = array->handle)
          : FY_PJRT_DO(api, PJRT_Buffer_DecreaseExternalReferenceCount, .buffer = array->handle);
  if (array->is_borrowed) {
    fy_buffer_lock_release(&lock);
  }
  array->is_held_in_place = is_held && error == NULL;
  return error;
}

void fy_array_release(fy_array *array) {
  if (array == NULL || atomic_fetch_sub(&array->references, 1) > 1) {
    return;
  }
  ferry_pjrt_client *client = array->client;
  ferry_error_destroy(set_held_in_place(array, false));
  if (!array->is_borrowed) {
    FY_PJRT_FREE(client->api, PJRT_Buffer_Destroy, .buffer = array->handle);
  }
  ferry_buffer_release(array->viewed);
  ferry_pjrt_wrap_options lender = array->lender;
  free(array);
  atomic_fetch_sub(&client->references, 1);
  // This comes last, so that a lender who has heard from all its buffers can destroy the client.
  if (lender.release != NULL) {
    lender.release(lender.release_context);
  }
}

bool fy_array_try_donate(fy_array *array) {
  if (array->viewed != NULL || array->is_borrowed || atomic_load(&array->references) > 1) {
    return false;
  }
  ferry_error_destroy(set_held_in_place(array, false));
  return true;
}

static void wrapper_released(void *context) {
  fy_array *array = context;
  ferry_pjrt_client *client = array->client;
  fy_lock(&client->wrapped_mutex);
  tdelete(array, &client->wrapped, compare_wrappers);
  fy_unlock(&client->wrapped_mutex);
  fy_array_release(array);
}

static ferry_error *find_memory(fy_array *array, const ferry_shape *shape,
                                ferry_region *out_region) {
  const PJRT_Api *api = array->client->api;
  *out_region = (ferry_region){.size_bytes = (size_t)ferry_shape_device_bytes(shape, 0)};
  if (out_region->size_bytes == 0) {
    return NULL;
  }
  FY_TRY(set_held_in_place(array, true));
  PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args memory = {.buffer = array->handle};
  FY_TRY(FY_PJRT_CALL(api, PJRT_Buffer_OpaqueDeviceMemoryDataPointer, &memory));
  out_region->data = memory.device_memory_ptr;
  return NULL;
}

ferry_error *fy_array_wrap(ferry_pjrt_client *client, size_t lane, const ferry_shape *shape,
                           PJRT_Buffer *handle, const ferry_pjrt_wrap_options *lender,
                           ferry_buffer **out_buffer) {
  fy_array *array = create_array(client, handle, lender != NULL);
  if (array == NULL) {
    return fy_out_of_memory();
  }
  ferry_wrap_options options = {
      .struct_size = sizeof options, .release = wrapper_released, .release_context = array};
  ferry_region region;
  ferry_buffer *buffer = NULL;
  ferry_error *error = find_memory(array, shape, &region);
  if (error == NULL) {
    error = ferry_buffer_wrap(client->devices[lane].ours, shape, &region, 1, &options, &buffer);
  }
  if (error != NULL) {
    fy_array_release(array);
    return error;
  }
  array->wrapper = buffer;
  fy_lock(&client->wrapped_mutex);
  bool is_listed = tsearch(array, &client->wrapped, compare_wrappers) != NULL;
  fy_unlock(&client->wrapped_mutex);
  if (!is_listed) {
    ferry_buffer_release(buffer);
    return fy_out_of_memory();
  }
  if (lender != NULL) {
    array->lender = *lender;
  }
  *out_buffer = buffer;
  return NULL;
}

static fy_array *find_wrapped(ferry_pjrt_client *client, const ferry_buffer *buffer) {
  fy_array key = {.wrapper = buffer};
  fy_lock(&client->wrapped_mutex);
  fy_array **node = tfind(&key, &client->wrapped, compare_wrappers);
  fy_array *array = node ? *node : NULL;
  fy_unlock(&client->wrapped_mutex);
  return array;
}

PJRT_Buffer *ferry_pjrt_buffer_handle(ferry_pjrt_client *client, const ferry_buffer *buffer) {
  const fy_array *array = fy_client_is_inherited() ? NULL : find_wrapped(client, buffer);
  return array ? array->handle : NULL;
}

// PJRT's header calls this callback optional, but the CPU plugin calls it even if it is null.
static void ignore_deletion(void *data, void *context) {
  (void)data;
  (void)context;
}

static bool is_row_major(const ferry_shape *shape) {
  int32_t rank = ferry_shape_rank(shape);
  for (int32_t i = 0; i < rank; i++) {
    if (ferry_shape_minor_to_major(shape)[i] != rank - 1 - i) {
      return false;
    }
  }
  return true;
}

static ferry_error *create_view(ferry_pjrt_client *client, size_t lane, const ferry_shape *shape,
                                void *data, PJRT_Buffer **out_handle) {
  static alignas(256) char nothing;
  static const int64_t no_elements = 0;
  ferry_type type = ferry_shape_type(shape);
  // PJRT has no buffers of tokens, and takes an empty array in their place.
  bool is_token = type == FERRY_TYPE_TOKEN;
  size_t rank = is_token ? 1 : (size_t)ferry_shape_rank(shape);
  PJRT_Buffer_MemoryLayout layout = {
      .struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
      .type = PJRT_Buffer_MemoryLayout_Type_Tiled,
      .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                .minor_to_major = ferry_shape_minor_to_major(shape),
                .minor_to_major_size = rank}};
  PJRT_Client_CreateViewOfDeviceBuffer_Args view = {
      .client = client->handle,
      // The CPU plugin needs an address even for no bytes. A GPU plugin would free it, if the
      // program gave the argument back as a result.
      .device_buffer_ptr =
          data == NULL && client->platform == FERRY_PLATFORM_HOST ? &nothing : data,
      .dims = is_token ? &no_elements : ferry_shape_dims(shape),
      .num_dims = rank,
      // An explicit layout cannot say that elements are packed, so the default is used if it fits.
      .layout = is_row_major(shape) ? NULL : &layout,
      .on_delete_callback = ignore_deletion,
      .device = client->devices[lane].theirs,
      .memory = client->devices[lane].memory};
  // PJRT's views cannot be dynamic. A plugin checks only an argument's size, so such an array goes
  // as its bytes, with the stored sizes behind the elements, where the program reads them.
  int64_t bytes = ferry_shape_device_bytes(shape, 0);
  if (ferry_shape_dynamic_axes(shape) != 0) {
    view.element_type = PJRT_Buffer_Type_U8;
    view.dims = &bytes;
    view.num_dims = 1;
    view.layout = NULL;
  } else {
    FY_TRY(find_plugin_type(client->api, is_token ? FERRY_TYPE_PRED : type, &view.element_type));
  }
  FY_TRY(FY_PJRT_CALL(client->api, PJRT_Client_CreateViewOfDeviceBuffer, &view));
  *out_handle = view.buffer;
  return NULL;
}

ferry_error *fy_array_for_leaf(ferry_pjrt_client *client, size_t lane, ferry_buffer *buffer,
                               size_t leaf, fy_array **out_array) {
  const ferry_shape *shape = ferry_buffer_shape(buffer);
  // Only single arrays are wrapped, so a tree need not take the lock for each of its leaves.
  fy_array *array = ferry_shape_leaf_count(shape) == 1 ? find_wrapped(client, buffer) : NULL;
  if (array == NULL) {
    PJRT_Buffer *handle = NULL;
    FY_TRY(create_view(client, lane, ferry_shape_leaf(shape, leaf),
                       ferry_buffer_leaves(buffer)[leaf].data, &handle));
    array = create_array(client, handle, false);
    if (array == NULL) {
      return fy_out_of_memory();
    }
    array->viewed = ferry_buffer_retain(buffer);
  } else {
    atomic_fetch_add(&array->references, 1);
  }
  *out_array = array;
  return NULL;
}
