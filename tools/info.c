// ferry-info: what each platform offers on this machine, or why it offers nothing.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "ferry/ferry.h"
#ifdef HAS_FERRY_XLA
#include "ferry/pjrt.h"
#endif

#define MIB (1024.0 * 1024.0)
#define GIB (1024.0 * MIB)

// One way to print the facts. An `error` says why there is no manager or device.
typedef struct printer {
  void (*begin)(rlim_t lock_limit, const char *why_no_pjrt);
  void (*platform)(ferry_platform platform, const ferry_manager *manager, const ferry_error *error);
  void (*device)(int32_t ordinal, const ferry_device *device, const ferry_error *error);
  const char *between; // Two platforms, or two devices.
  const char *end;     // Of a platform, and of the whole.
} printer;

static void begin_text(rlim_t lock_limit, const char *why_no_pjrt) {
  printf("ferry %s\n", ferry_version());
  if (lock_limit == RLIM_INFINITY) {
    printf("  memory-lock limit: none\n");
  } else {
    printf("  memory-lock limit: %g MiB\n", (double)lock_limit / MIB);
  }
  printf("  PJRT: %s%s\n", why_no_pjrt ? "unavailable: " : "available",
         why_no_pjrt ? why_no_pjrt : "");
}

static void print_platform_text(ferry_platform platform, const ferry_manager *manager,
                                const ferry_error *error) {
  printf("\n%s\n  pointer size: %d bytes\n  %s: %s\n", ferry_platform_name(platform),
         ferry_platform_pointer_bytes(platform), error ? "unavailable" : "driver",
         error ? ferry_error_message(error) : ferry_manager_driver_version(manager));
}

static void print_device_text(int32_t ordinal, const ferry_device *device,
                              const ferry_error *error) {
  if (error != NULL) {
    printf("  device %d: unavailable: %s\n", ordinal, ferry_error_message(error));
    return;
  }
  printf("  device %d: %s, %.1f GiB\n", ordinal, ferry_device_name(device),
         (double)ferry_device_memory_bytes(device) / GIB);
  const char *address = ferry_device_pci_address(device);
  if (*address != '\0') {
    printf("    PCI address: %s\n", address);
  }
  if (ferry_device_numa_node(device) >= 0) {
    printf("    NUMA node: %d\n", ferry_device_numa_node(device));
  } else if (*address != '\0') {
    printf("    NUMA node: unknown\n");
  }
}

// A member of an object. Null and empty text are both null.
static void print_member(const char *before, const char *key, const char *text) {
  printf("%s\"%s\": ", before, key);
  if (text == NULL || *text == '\0') {
    printf("null");
    return;
  }
  putchar('"');
  for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; at++) {
    printf(*at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
  }
  putchar('"');
}

static void print_number(const char *key, bool is_known, uint64_t number) {
  if (is_known) {
    printf(", \"%s\": %" PRIu64, key, number);
  } else {
    print_member(", ", key, NULL);
  }
}

static void begin_json(rlim_t lock_limit, const char *why_no_pjrt) {
  print_member("{", "version", ferry_version());
  print_number("memory_lock_limit_bytes", lock_limit != RLIM_INFINITY, lock_limit);
  printf(", \"pjrt\": %s", why_no_pjrt ? "false" : "true");
  print_member(", ", "pjrt_error", why_no_pjrt);
  printf(", \"platforms\": [");
}

static void print_platform_json(ferry_platform platform, const ferry_manager *manager,
                                const ferry_error *error) {
  print_member("\n{", "name", ferry_platform_name(platform));
  printf(", \"pointer_bytes\": %d", ferry_platform_pointer_bytes(platform));
  print_member(", ", "error", error ? ferry_error_message(error) : NULL);
  print_member(", ", "driver", error ? NULL : ferry_manager_driver_version(manager));
  printf(", \"devices\": [");
}

static void print_device_json(int32_t ordinal, const ferry_device *device,
                              const ferry_error *error) {
  printf("\n{\"ordinal\": %d", ordinal);
  print_member(", ", "error", error ? ferry_error_message(error) : NULL);
  if (error == NULL) {
    int32_t node = ferry_device_numa_node(device);
    print_member(", ", "name", ferry_device_name(device));
    print_number("memory_bytes", true, ferry_device_memory_bytes(device));
    print_member(", ", "pci_address", ferry_device_pci_address(device));
    print_number("numa_node", node >= 0, (uint64_t)node);
  }
  putchar('}');
}

static const printer as_text = {begin_text, print_platform_text, print_device_text, "", ""};
static const printer as_json = {begin_json, print_platform_json, print_device_json, ",", "]}"};

// Null if programs can be run on a plugin.
static const char *why_pjrt_is_absent(void) {
#ifdef HAS_FERRY_XLA
  // A library that has PJRT refuses the missing arguments instead.
  ferry_error *error = ferry_pjrt_client_create(NULL, NULL, NULL);
  bool is_absent = ferry_error_code(error) == FERRY_UNIMPLEMENTED;
  ferry_error_destroy(error);
  return is_absent ? "libferry_xla was built without pjrt_c_api.h" : NULL;
#else
  return "ferry was built without XLA's headers, and so without libferry_xla";
#endif
}

static void print_platform(const printer *form, ferry_platform platform) {
  ferry_manager *manager = NULL;
  ferry_error *error = ferry_manager_get(platform, &manager);
  form->platform(platform, manager, error);
  int32_t count = error ? 0 : ferry_manager_device_count(manager);
  ferry_error_destroy(error);
  for (int32_t ordinal = 0; ordinal < count; ordinal++) {
    ferry_device *device = NULL;
    error = ferry_manager_device(manager, ordinal, &device);
    printf("%s", ordinal > 0 ? form->between : "");
    form->device(ordinal, device, error);
    ferry_error_destroy(error);
  }
  printf("%s", form->end);
}

int main(int argc, char **argv) {
  bool wants_json = argc == 2 && strcmp(argv[1], "--json") == 0;
  if (argc > 1 && !wants_json) {
    (void)fprintf(stderr, "usage: %s [--json]\nLists ferry's platforms, drivers and devices.\n",
                  argv[0]);
    return 2;
  }
  const printer *form = wants_json ? &as_json : &as_text;
  struct rlimit lock_limit = {0};
  getrlimit(RLIMIT_MEMLOCK, &lock_limit);
  form->begin(lock_limit.rlim_cur, why_pjrt_is_absent());
  print_platform(form, FERRY_PLATFORM_CUDA);
  printf("%s", form->between);
  print_platform(form, FERRY_PLATFORM_ROCM);
  printf("%s", form->between);
  print_platform(form, FERRY_PLATFORM_HOST);
  printf("%s%s", form->end, wants_json ? "\n" : "");
  if (fflush(stdout) != 0) {
    perror("ferry-info: cannot write the results");
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
