#include "platform/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void read_cpu_model(fy_context *context) {
  FILE *file = fopen("/proc/cpuinfo", "re");
  if (file == NULL) {
    return;
  }
  char line[sizeof context->name];
  while (fgets(line, sizeof line, file) != NULL &&
         sscanf(line, "model name : %255[^\n]", context->name) != 1) {
  }
  (void)fclose(file);
}

static ferry_error *open_device(const fy_driver *driver, int32_t ordinal,
                                fy_context **out_context) {
  if (ordinal < 0) {
    return fy_error(FERRY_INVALID_ARGUMENT, "there is no host device %d", ordinal);
  }
  fy_context *context = malloc(sizeof *context);
  if (context == NULL) {
    return fy_out_of_memory();
  }
  *context = (fy_context){
      .driver = driver,
      .ordinal = ordinal,
      .numa_node = -1,
      .memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
      .name = "CPU",
  };
  read_cpu_model(context);
  *out_context = context;
  return NULL;
}

static void close_device(fy_context *context) {
  ferry_error_destroy(atomic_load(&context->fault.reason));
  free(context);
}

const fy_driver fy_host_driver = {
    .platform = FERRY_PLATFORM_HOST,
    .device_count = 1,
    .capabilities = {.cpu_addresses_memory = true,
                     .allocates_without_wait = true,
                     .copies_unpinned_memory = true},
    .version = FERRY_VERSION,
    .open = open_device,
    .close = close_device,
    .device_allocate = fy_host_device_allocate,
    .device_free = fy_host_device_free,
    .pinned_allocate = fy_host_pinned_allocate,
    .pinned_free = fy_host_pinned_free,
    .pinned_register = fy_host_pinned_register,
    .pinned_unregister = fy_host_pinned_unregister,
    .is_pinned = fy_host_is_pinned,
    .copy = fy_host_copy,
    .fill = fy_host_fill,
    .stream_create = fy_host_stream_create,
    .stream_destroy = fy_host_stream_destroy,
    .stream_synchronize = fy_host_stream_synchronize,
    .stream_wait = fy_host_stream_wait,
    .stream_check = fy_host_stream_check,
    .stream_ordinal = fy_host_stream_ordinal,
    .launch = fy_host_launch,
    .event_create = fy_host_event_create,
    .event_destroy = fy_host_event_destroy,
    .event_record = fy_host_event_record,
    .event_synchronize = fy_host_event_synchronize,
};
