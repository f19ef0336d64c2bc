#include "hardware.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/numa.h"
#include "base/parallel.h"
#include "counts.h"
#include "rig.h"

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "GCC " __VERSION__
#endif

label read_setting(const char *path, const char *key) {
  label found = {""};
  FILE *file = fopen(path, "re");
  if (file == NULL) {
    return found;
  }
  for (char line[256]; fgets(line, sizeof line, file) != NULL;) {
    if (strncmp(line, key, strlen(key)) == 0) {
      const char *value = line + strlen(key);
      value += strspn(value, " \t:");
      found = label_of("%.*s", (int)strcspn(value, "\n"), value);
      break;
    }
  }
  (void)fclose(file);
  return found;
}

// The kernel lists the choices, with its own in brackets.
static label huge_page_policy(void) {
  label choices = read_setting("/sys/kernel/mm/transparent_hugepage/enabled", "");
  const char *chosen = strchr(choices.text, '[');
  return chosen ? label_of("%.*s", (int)strcspn(chosen + 1, "]"), chosen + 1) : label_of("never");
}

static label system_name(void) {
  struct utsname names;
  if (uname(&names) != 0) {
    return label_of("unknown");
  }
  return label_of("%s %.*s %s", names.sysname, (int)strcspn(names.release, "-+"), names.release,
                  names.machine);
}

size_t last_level_cache_bytes(void) {
  label cache = read_setting("/sys/devices/system/cpu/cpu0/cache/index3/size", "");
  return strtoul(cache.text, NULL, 10) * FY_KIB;
}

hardware describe_hardware(void) {
  ferry_platform platform = bench_settings.platform;
  rig *probe = rig_open(platform, NULL);
  hardware machine = {
      .cpu = read_setting("/proc/cpuinfo", "model name"),
      .cpus = fy_usable_cpus(),
      .cache_bytes = last_level_cache_bytes(),
      .memory_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE),
      .system = system_name(),
      .huge_pages = huge_page_policy(),
      .compiler = COMPILER,
      .platform = ferry_platform_name(platform),
      .device = label_of("%s", ferry_device_name(probe->device)),
      .driver = ferry_manager_driver_version(probe->manager),
      .ordinal = bench_settings.device,
      .pci_address = label_of("%s", ferry_device_pci_address(probe->device)),
      .numa_node = ferry_device_numa_node(probe->device),
      .copy_threads = fy_parallel_threads(),
      .is_standin = platform_is_standin(),
  };
  rig_close(probe);
  return machine;
}
