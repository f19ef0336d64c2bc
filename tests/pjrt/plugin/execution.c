// The stand-in plugin's buffers and executions. Where the header leaves room, it does what XLA's
// GPU plugin does: a call returns once the program has run, and a receive ends only with a chunk.
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "pjrt/plugin/plugin.h"
#include "standin/standin.h"

#define GRANULE_BYTES sizeof(int32_t)

// One replica's execution.
typedef struct run {
  const PJRT_LoadedExecutable_Execute_Args *request;
  size_t replica;
  const PJRT_Device *device;
  pthread_t thread;
  size_t bytes;
  char *vector;
  PJRT_Error *error;

  // The receive that has begun, if any.
  bool is_receiving;
  sem_t has_received;
  char *received;
  PJRT_Error *receive_error;
} run;

struct PJRT_CopyToDeviceStream {
  run *receiver; // Null once the receive has ended.
  size_t total_bytes;
  size_t current_bytes;
};

static PJRT_Event *create_event(PJRT_Error *error) {
  PJRT_Event *event = create_object(sizeof *event);
  event->error = error;
  return event;
}

static PJRT_Error *await_event(PJRT_Event_Await_Args *args) {
  ENTER(PJRT_Event_Await);
  const PJRT_Error *error = args->event->error;
  return error ? refuse(error->code, error->message) : NULL;
}

static PJRT_Error *call_when_ready(PJRT_Event_OnReady_Args *args) {
  ENTER(PJRT_Event_OnReady);
  if (controls.has_stubs) {
    return refuse(PJRT_Error_Code_UNIMPLEMENTED, "a stub");
  }
  const PJRT_Error *error = args->event->error;
  args->callback(error ? refuse(error->code, error->message) : NULL, args->user_arg);
  return NULL;
}

static PJRT_Error *destroy_event(PJRT_Event_Destroy_Args *args) {
  destroy_object(args->event->error);
  destroy_object(args->event);
  return ADMIT(PJRT_Event_Destroy);
}

static PJRT_Error *create_view(PJRT_Client_CreateViewOfDeviceBuffer_Args *args) {
  ENTER(PJRT_Client_CreateViewOfDeviceBuffer);
  args->buffer = create_object(sizeof *args->buffer);
  *args->buffer = (PJRT_Buffer){args->device_buffer_ptr,
                                0,
                                args->on_delete_callback,
                                args->on_delete_callback_arg,
                                args->device,
                                args->num_dims > 0 ? args->dims[0] : 1};
  return NULL;
}

static PJRT_Error *destroy_buffer(PJRT_Buffer_Destroy_Args *args) {
  args->buffer->on_delete(args->buffer->data, args->buffer->context);
  if (args->buffer->external_references == 0) {
    destroy_object(args->buffer);
  }
  return ADMIT(PJRT_Buffer_Destroy);
}

static PJRT_Error *hold(PJRT_Buffer_IncreaseExternalReferenceCount_Args *args) {
  ENTER(PJRT_Buffer_IncreaseExternalReferenceCount);
  args->buffer->external_references++;
  return NULL;
}

static PJRT_Error *let_go(PJRT_Buffer_DecreaseExternalReferenceCount_Args *args) {
  args->buffer->external_references--;
  return ADMIT(PJRT_Buffer_DecreaseExternalReferenceCount);
}

static PJRT_Error *get_address(PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args *args) {
  ENTER(PJRT_Buffer_OpaqueDeviceMemoryDataPointer);
  args->device_memory_ptr = args->buffer->data;
  return NULL;
}

static void free_host_memory(void *data, void *context) {
  (void)context;
  destroy_object(data);
}

static void free_device_memory(void *data, void *context) {
  (void)context;
  standin_open()->release(data);
}

static PJRT_Buffer *create_result(const run *self) {
  PJRT_Buffer *result = create_object(sizeof *result);
  const standin_controls *driver = self->bytes > 0 ? standin_open() : NULL;
  if (driver != NULL) {
    result->data = driver->device_allocate(hardware_id(self->device), self->bytes);
    driver->poke(result->data, self->vector, self->bytes);
  } else {
    result->data = memcpy(create_object(self->bytes), self->vector, self->bytes);
  }
  result->device = self->device;
  result->length = (int64_t)(self->bytes / sizeof(int32_t));
  result->on_delete = driver ? free_device_memory : free_host_memory;
  return result;
}

static PJRT_Error *get_total_bytes(PJRT_CopyToDeviceStream_TotalBytes_Args *args) {
  ENTER(PJRT_CopyToDeviceStream_TotalBytes);
  args->total_bytes = (int64_t)args->stream->total_bytes;
  return NULL;
}

static PJRT_Error *store_chunk(PJRT_CopyToDeviceStream *stream, const PJRT_Chunk *chunk) {
  if (chunk->size % GRANULE_BYTES != 0 ||
      chunk->size > stream->total_bytes - stream->current_bytes) {
    return refuse(PJRT_Error_Code_INVALID_ARGUMENT, "a chunk has the wrong size");
  }
  memcpy(stream->receiver->received + stream->current_bytes, chunk->data, chunk->size);
  stream->current_bytes += chunk->size;
  atomic_fetch_add(&controls.bytes_received, (long)chunk->size);
  return NULL;
}

static PJRT_Error *add_chunk(PJRT_CopyToDeviceStream_AddChunk_Args *args) {
  PJRT_CopyToDeviceStream *stream = args->stream;
  run *receiver = stream->receiver;
  if (receiver == NULL) {
    abort(); // XLA's does too.
  }
  PJRT_Error *error = ADMIT(PJRT_CopyToDeviceStream_AddChunk);
  error = error ? error : store_chunk(stream, args->chunk);
  args->chunk->deleter(args->chunk->data, args->chunk->deleter_arg);
  if (error != NULL || stream->current_bytes == stream->total_bytes) {
    receiver->receive_error = error ? refuse(error->code, error->message) : NULL;
    stream->receiver = NULL;
    sem_post(&receiver->has_received);
  }
  args->transfer_complete = create_event(error);
  return NULL;
}

static PJRT_Error *destroy_stream(PJRT_CopyToDeviceStream_Destroy_Args *args) {
  destroy_object(args->stream);
  return ADMIT(PJRT_CopyToDeviceStream_Destroy);
}

static int64_t channel_of(const char *operation) {
  return strtoll(strstr(operation, "<handle = ") + strlen("<handle = "), NULL, 10);
}

static PJRT_Error *begin_receive(run *self, const char *operation) {
  const PJRT_ExecuteOptions *options = self->request->options;
  for (size_t i = 0; options->num_send_ops > 0 && i < options->num_recv_ops; i++) {
    const PJRT_RecvCallbackInfo *info = &options->recv_callbacks[self->replica][i];
    if (info->channel_id == channel_of(operation)) {
      PJRT_CopyToDeviceStream *stream = create_object(sizeof *stream);
      *stream = (PJRT_CopyToDeviceStream){self, self->bytes, 0};
      self->is_receiving = true;
      info->recv_callback(stream, info->user_arg);
      return NULL;
    }
  }
  return refuse(PJRT_Error_Code_INVALID_ARGUMENT, "a receive has no callback");
}

static PJRT_Error *end_receive(run *self) {
  while (sem_wait(&self->has_received) != 0) {
  }
  self->is_receiving = false;
  memcpy(self->vector, self->received, self->bytes);
  return self->receive_error;
}

static PJRT_Error *run_receive(run *self, const char *operation) {
  PJRT_Error *error = self->is_receiving ? NULL : begin_receive(self, operation);
  return error ? error : end_receive(self);
}

static PJRT_Error *send_chunks(const run *self, const PJRT_SendCallbackInfo *info) {
  PJRT_CallbackError make_error = create_error;
  PJRT_Error *error = NULL;
  size_t sent = 0;
  do {
    size_t left = self->bytes - sent;
    size_t bytes =
        controls.chunk_bytes > 0 && controls.chunk_bytes < left ? controls.chunk_bytes : left;
    PJRT_Chunk chunk = {memcpy(create_object(bytes), self->vector + sent, bytes), bytes,
                        free_host_memory, NULL};
    sent += bytes;
    error =
        info->send_callback(&chunk, &make_error, self->bytes, sent == self->bytes, info->user_arg);
  } while (error == NULL && sent < self->bytes);
  return error;
}

static PJRT_Error *run_send(run *self, const char *operation) {
  const char *next_receive = strstr(operation, "stablehlo.recv");
  if (controls.receives_early && !self->is_receiving && next_receive != NULL) {
    PJRT_Error *error = begin_receive(self, next_receive);
    if (error != NULL) {
      return error;
    }
  }
  const PJRT_ExecuteOptions *options = self->request->options;
  for (size_t i = 0; i < options->num_send_ops; i++) {
    if (options->send_callbacks[self->replica][i].channel_id == channel_of(operation)) {
      return send_chunks(self, &options->send_callbacks[self->replica][i]);
    }
  }
  return refuse(PJRT_Error_Code_INVALID_ARGUMENT, "a send has no callback");
}

static PJRT_Error *run_custom_call(const run *self) {
  ferry_error *failure =
      controls.custom_call(xla_ordinal(self->device), self->request->options->launch_id);
  PJRT_Error *error =
      failure ? refuse(PJRT_Error_Code_INTERNAL, ferry_error_message(failure)) : NULL;
  ferry_error_destroy(failure);
  return error;
}

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

static void *interpret(void *context) {
  run *self = context;
  for (const char *at = self->request->executable->program.text; *at && !self->error; at++) {
    if (starts_with(at, "stablehlo.send")) {
      self->error = run_send(self, at);
    } else if (starts_with(at, "stablehlo.recv")) {
      self->error = run_receive(self, at);
    } else if (starts_with(at, "stablehlo.custom_call")) {
      self->error = run_custom_call(self);
    }
  }
  if (self->is_receiving) {
    destroy_object(end_receive(self));
  }
  return NULL;
}

static void start(run *self, const PJRT_LoadedExecutable_Execute_Args *request, size_t replica) {
  size_t bytes = request->executable->program.length * sizeof(int32_t);
  *self = (run){.request = request,
                .replica = replica,
                .device = request->execute_device ? request->execute_device : devices[replica],
                .bytes = bytes,
                .vector = create_object(bytes),
                .received = create_object(bytes)};
  const void *argument = request->argument_lists[replica][0]->data;
  if (standin_open() != NULL && bytes > 0) {
    standin_open()->peek(self->vector, argument, bytes);
  } else if (bytes > 0) {
    memcpy(self->vector, argument, bytes);
  }
  if (sem_init(&self->has_received, 0, 0) != 0 ||
      pthread_create(&self->thread, NULL, interpret, self) != 0) {
    abort();
  }
}

static void finish(run *self) {
  pthread_join(self->thread, NULL);
  self->request->output_lists[self->replica][0] = create_result(self);
  self->request->device_complete_events[self->replica] = create_event(self->error);
  sem_destroy(&self->has_received);
  destroy_object(self->vector);
  destroy_object(self->received);
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
  ENTER(PJRT_LoadedExecutable_Execute);
  if (args->execute_device != NULL &&
      args->options->num_send_ops + args->options->num_recv_ops > 0) {
    return refuse(PJRT_Error_Code_UNIMPLEMENTED, "callbacks cannot go with execute_device");
  }
  if (args->executable->program.is_empty) {
    if (controls.empty_program != NULL) {
      controls.empty_program(xla_ordinal(args->execute_device));
    }
    args->device_complete_events[0] = create_event(NULL);
    return NULL;
  }
  run runs[2];
  size_t count = args->num_devices;
  for (size_t i = 0; i < count; i++) {
    start(&runs[i], args, i);
  }
  for (size_t i = 0; i < count; i++) {
    finish(&runs[i]);
  }
  return NULL;
}

void list_execution_functions(PJRT_Api *api) {
  api->PJRT_Event_Await = await_event;
  api->PJRT_Event_OnReady = call_when_ready;
  api->PJRT_Event_Destroy = destroy_event;
  api->PJRT_Client_CreateViewOfDeviceBuffer = create_view;
  api->PJRT_Buffer_Destroy = destroy_buffer;
  api->PJRT_Buffer_IncreaseExternalReferenceCount = hold;
  api->PJRT_Buffer_DecreaseExternalReferenceCount = let_go;
  api->PJRT_Buffer_OpaqueDeviceMemoryDataPointer = get_address;
  api->PJRT_CopyToDeviceStream_TotalBytes = get_total_bytes;
  api->PJRT_CopyToDeviceStream_AddChunk = add_chunk;
  api->PJRT_CopyToDeviceStream_Destroy = destroy_stream;
  api->PJRT_LoadedExecutable_Execute = execute;
}
