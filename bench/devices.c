// All the devices at once, beside each of them alone. They share one manager, and so its pinned
// memory and ferry's copy threads.
#include <stdlib.h>

#include "benchmarks.h"
#include "report.h"
#include "together.h"

enum {
  HOST_DEVICES = 2,
};

static void compare(rig **rigs, size_t count, size_t bytes, bool uploads) {
  label job = label_of("%s %s", trip_verb(uploads), size_label(bytes).text);
  flow *flows = allocate(count * sizeof *flows);
  for (size_t i = 0; i < count; i++) {
    flows[i] = flow_create(rigs[i], bytes, uploads);
    measure_together(label_of("%s, device %zu", job.text, i), &flows[i], 1);
  }
  if (count > 1) {
    measure_together(label_of("%s each, %zu devices", job.text, count), flows, count);
  }
  for (size_t i = 0; i < count; i++) {
    flow_destroy(&flows[i]);
  }
  free(flows);
}

void bench_devices(void) {
  note_missing_bus();
  note_copy_threads();
  ferry_manager_options options = {sizeof options, .host_device_count = HOST_DEVICES};
  rig *owner = rig_open(bench_settings.platform, &options);
  size_t count = (size_t)ferry_manager_device_count(owner->manager);
  report_note(count > 1 ? "The rate of all devices is their sum, until the last one has ended."
                        : "There is only one device.");
  rig **rigs = allocate(count * sizeof *rigs);
  for (size_t i = 0; i < count; i++) {
    rigs[i] = rig_open_beside(owner, (int32_t)i);
  }
  size_list sizes = choose_sizes(&(size_t){64 * FY_MIB}, 1);
  for (size_t i = 0; i < sizes.count; i++) {
    compare(rigs, count, sizes.each[i], true);
    compare(rigs, count, sizes.each[i], false);
  }
  for (size_t i = 0; i < count; i++) {
    rig_close(rigs[i]);
  }
  free(rigs);
  rig_close(owner);
}
