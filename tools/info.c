// ferry-info: what each platform offers on this machine, or why it offers nothing.
#include <stdio.h>
#include <stdlib.h>

#include "ferry/ferry.h"

#define GIB (1024.0 * 1024.0 * 1024.0)

static void print_device(ferry_manager *manager, int32_t ordinal) {
  ferry_device *device;
  ferry_error *error = ferry_manager_device(manager, ordinal, &device);
  if (error != NULL) {
    printf("  device %d: unavailable: %s\n", ordinal, ferry_error_message(error));
    ferry_error_destroy(error);
    return;
  }
  printf("  device %d: %s, %.1f GiB\n", ordinal, ferry_device_name(device),
         (double)ferry_device_memory_bytes(device) / GIB);
}

static void print_platform(ferry_platform platform) {
  printf("\n%s\n  pointer size: %d bytes\n", ferry_platform_name(platform),
         ferry_platform_pointer_bytes(platform));
  ferry_manager *manager;
  ferry_error *error = ferry_manager_get(platform, &manager);
  if (error != NULL) {
    printf("  unavailable: %s\n", ferry_error_message(error));
    ferry_error_destroy(error);
    return;
  }
  printf("  driver: %s\n", ferry_manager_driver_version(manager));
  for (int32_t ordinal = 0; ordinal < ferry_manager_device_count(manager); ordinal++) {
    print_device(manager, ordinal);
  }
}

int main(int argc, char **argv) {
  if (argc > 1) {
    (void)fprintf(stderr, "usage: %s\nLists ferry's platforms, drivers and devices.\n", argv[0]);
    return 2;
  }
  printf("ferry %s\n", ferry_version());
  print_platform(FERRY_PLATFORM_CUDA);
  print_platform(FERRY_PLATFORM_ROCM);
  print_platform(FERRY_PLATFORM_HOST);
  return EXIT_SUCCESS;
}
