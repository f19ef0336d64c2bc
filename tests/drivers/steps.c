// What one 4 KiB step costs in driver calls, from a program's first step to its thousandth.
#include "drivers/program.h"

#define STEPS 1000

typedef struct step_kind {
  void (*before)(const program *run); // The host's part, if it has one.
  void (*step)(const program *run, ferry_stream *stream);
  void (*after)(const program *run);
  uint64_t waits;
  // On CUDA, for the program's thread, and for that with ferry's threads.
  uint64_t most_calls;
  uint64_t most_calls_in_all;
} step_kind;

typedef struct step_cost {
  uint64_t calls;
  uint64_t copies;
  uint64_t event_records;
  uint64_t stream_waits;
  uint64_t host_waits;
  uint64_t things_made; // Memory and streams, which can wait for the whole device.
} step_cost;

static step_cost measure_step(const step_kind *kind, const program *run, ferry_stream *stream) {
  if (kind->before != NULL) {
    kind->before(run);
  }
  standin_counters start = rig.standin->thread_counters();
  assert_ok(ferry_stream_enter(rig.device, stream));
  kind->step(run, stream);
  ferry_stream_leave(rig.device, stream);
  standin_counters end = rig.standin->thread_counters();
  rig.standin->synchronize(stream);
  if (kind->after != NULL) {
    kind->after(run);
  }
#define ADDED(field) (end.field - start.field)
  return (step_cost){
      .calls = ADDED(calls) - ADDED(batch_calls) + ADDED(batch_members),
      .copies = ADDED(copies),
      .event_records = ADDED(event_records),
      .stream_waits = ADDED(stream_waits),
      .host_waits = ADDED(host_waits),
      .things_made = ADDED(pinned_allocations) + ADDED(device_allocations) + ADDED(streams_created),
  };
}

// The first step may also make events and learn the stream's context.
static void check_steps(step_kind kind) {
  const program *run = program_create(rig_shape("f32[1024]"));
  ferry_stream *stream = borrow_stream(0);
  rig.standin->set_current(0); // As it is on XLA's threads.
  step_cost first = measure_step(&kind, run, stream);
  assert_int_equal(first.things_made, 0);
  assert_int_equal(first.host_waits, kind.waits);

  rig_count_from_here();
  uint64_t calls = 0;
  for (int step = 1; step < STEPS; step++) {
    step_cost later = measure_step(&kind, run, stream);
    assert_int_equal(later.things_made, 0);
    assert_int_equal(later.copies, first.copies);
    assert_int_equal(later.event_records, first.event_records);
    assert_int_equal(later.stream_waits, first.stream_waits);
    assert_int_equal(later.host_waits, first.host_waits);
    calls += later.calls;
  }
  assert_in_range(calls, 1, first.calls * STEPS);
  if (rig.platform == FERRY_PLATFORM_CUDA) {
    assert_in_range(calls, 1, kind.most_calls * STEPS);
    assert_in_range(calls + COUNTED_ON_FERRYS_THREADS(calls), 1, kind.most_calls_in_all * STEPS);
  }
}

TEST(every_write_costs_the_same_few_calls) {
  check_steps((step_kind){
      .step = program_write, .after = program_take, .most_calls = 6, .most_calls_in_all = 8});
}

TEST(every_read_costs_the_same_few_calls) {
  check_steps((step_kind){
      .before = program_put, .step = program_read, .most_calls = 6, .most_calls_in_all = 8});
}

TEST(every_callback_costs_the_same_few_calls) {
  check_steps(
      (step_kind){.step = program_call, .waits = 1, .most_calls = 10, .most_calls_in_all = 12});
}

DEFINE_GROUP(steps, DRIVER_TEST(every_write_costs_the_same_few_calls),
             DRIVER_TEST(every_read_costs_the_same_few_calls),
             DRIVER_TEST(every_callback_costs_the_same_few_calls));
