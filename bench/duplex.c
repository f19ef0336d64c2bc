// An upload and a download at once, beside each of them alone.
#include "benchmarks.h"
#include "report.h"
#include "together.h"

static void compare(rig *on, size_t bytes) {
  rig *back = rig_open_beside(on, bench_settings.device);
  flow flows[] = {flow_create(on, bytes, true), flow_create(back, bytes, false)};
  label size = size_label(bytes);
  measure_together(label_of("upload %s", size.text), &flows[0], 1);
  measure_together(label_of("download %s", size.text), &flows[1], 1);
  measure_together(label_of("both ways, %s each", size.text), flows, 2);
  flow_destroy(&flows[0]);
  flow_destroy(&flows[1]);
  rig_close(back);
}

void bench_duplex(void) {
  static const size_t usual[] = {FY_MIB, 64 * FY_MIB};
  note_missing_bus();
  note_copy_threads();
  report_note("The rate both ways is the sum of the two, until the later one has ended.");
  rig_for_each_size(choose_sizes(usual, FY_COUNT_OF(usual)), compare);
}
