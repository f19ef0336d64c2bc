// How a call finds its device and its feed.
#include <stdatomic.h>

#include "xla/rig.h"

static ferry_outfeed *create_outfeed(ferry_device *device, const char *name) {
  ferry_outfeed_options options = {.struct_size = sizeof options, .name = name};
  ferry_outfeed *feed;
  assert_ok(ferry_outfeed_create(device, &options, &feed));
  return feed;
}

static frame *write_five(const char *feed) {
  return rig_write_frame(feed, rig_memory(&(int32_t){5}, 4));
}

static void an_unknown_name_is_given_with_the_front_ends_id(void **state) {
  (void)state;
  rig_infeed("losses", "s32[]", 0);
  assert_fails(frame_call(write_five("losses")), FERRY_NOT_FOUND, "ferry_outfeed_write on device 7",
               "no outfeed named \"losses\"");
}

static void a_feed_is_found_by_its_own_name(void **state) {
  (void)state;
  frame *write = write_five("losses");
  for (int round = 0; round < 2; round++) {
    ferry_outfeed *feed = create_outfeed(rig.device, "losses");
    assert_ok(frame_call(write));
    assert_int_equal(rig_get(feed), 5);
    ferry_outfeed_release(feed);
    assert_fails(frame_call(write), FERRY_NOT_FOUND, "\"losses\"");
  }
}

static void an_empty_name_is_the_default_feed(void **state) {
  (void)state;
  ferry_outfeed *feed;
  assert_ok(ferry_outfeed_find(rig.device, NULL, &feed));
  assert_ok(frame_call(write_five("")));
  assert_int_equal(rig_get(feed), 5);
  ferry_outfeed_release(feed);
}

static void a_later_attachment_takes_the_name_over(void **state) {
  (void)state;
  frame *write = write_five("log");
  ferry_outfeed *feeds[] = {create_outfeed(rig.device, "old"), create_outfeed(rig.device, "new")};
  ferry_xla_attachment *attachments[2];
  for (int i = 0; i < 2; i++) {
    assert_ok(ferry_xla_attach_outfeed(rig.device, "log", feeds[i], 0, &attachments[i]));
    ferry_outfeed_release(feeds[i]);
    assert_ok(frame_call(write));
    assert_int_equal(rig_get(feeds[i]), 5);
  }
  ferry_xla_detach(attachments[0]);
  assert_ok(frame_call(write));
  assert_int_equal(rig_get(feeds[1]), 5);

  // The call site that has just used the feed must not keep it.
  ferry_xla_detach(attachments[1]);
  ferry_outfeed *gone;
  assert_fails(ferry_outfeed_find(rig.device, "new", &gone), FERRY_NOT_FOUND, "new");
  assert_fails(frame_call(write), FERRY_NOT_FOUND, "\"log\"");
}

static void a_waiting_call_outlives_its_attachment(void **state) {
  (void)state;
  ferry_infeed *feed = rig_infeed("other", "s32[]", 0);
  ferry_xla_attachment *attachment;
  assert_ok(ferry_xla_attach_infeed(rig.device, "in", feed, FERRY_FOREVER, &attachment));
  void *value = rig_memory(NULL, 4);
  rig_thread reader = rig_start_blocked_read(rig_read_frame("in", value), feed);
  ferry_xla_detach(attachment);
  rig_put(feed, 3);
  assert_ok(rig_join(reader));
  rig_assert_memory(value, &(int32_t){3}, 4);
}

static atomic_int calls_left;

static void *write_until_done(void *write) {
  ferry_error *error = NULL;
  for (; error == NULL && atomic_load(&calls_left) > 0; atomic_fetch_sub(&calls_left, 1)) {
    error = frame_call(write);
  }
  atomic_store(&calls_left, 0);
  return error;
}

static void replacing_an_attachment_never_leaves_a_gap(void **state) {
  (void)state;
  ferry_outfeed *feed = rig_outfeed("other", "s32[]", 2000, 0);
  ferry_xla_attachment *current;
  assert_ok(ferry_xla_attach_outfeed(rig.device, "log", feed, 0, &current));
  atomic_store(&calls_left, 2000);
  rig_thread writer;
  assert_int_equal(pthread_create(&writer.thread, NULL, write_until_done, write_five("log")), 0);
  while (atomic_load(&calls_left) > 0) {
    ferry_xla_attachment *previous = current;
    assert_ok(ferry_xla_attach_outfeed(rig.device, "log", feed, 0, &current));
    ferry_xla_detach(previous);
  }
  assert_ok(rig_join(writer));
  ferry_xla_detach(current);
  for (int i = 0; i < 2000; i++) {
    assert_int_equal(rig_get(feed), 5);
  }
}

static void without_a_binding_the_shared_manager_serves(void **state) {
  (void)state;
  ferry_manager *shared;
  ferry_device *device;
  assert_ok(ferry_manager_get(rig.platform, &shared));
  assert_ok(ferry_manager_device(shared, rig.standin ? RIG_DRIVER_ORDINAL : 0, &device));
  ferry_outfeed *feed = create_outfeed(device, "log");
  frame *write = write_five("log");
  write->xla_ordinal = 0;
  assert_ok(frame_call(write));
  assert_int_equal(rig_get(feed), 5);

  ferry_outfeed *bound_feed = rig_outfeed("log", "s32[]", 4, 0);
  assert_ok(ferry_xla_bind_device(rig.platform, 0, rig.device, 3));
  assert_ok(frame_call(write));
  assert_int_equal(rig_get(bound_feed), 5);

  assert_ok(ferry_xla_bind_device(rig.platform, 0, NULL, 0));
  assert_ok(frame_call(write));
  assert_int_equal(rig_get(feed), 5);
  ferry_outfeed_release(feed);
}

static void an_unbound_cpu_past_the_first_asks_for_a_binding(void **state) {
  (void)state;
  frame *write = write_five("log");
  write->handler = frame_find_handler("ferry_outfeed_write", FERRY_PLATFORM_HOST);
  write->xla_ordinal = 4096;
  ferry_error *error = frame_call(write);
  assert_non_null(strstr(ferry_error_message(error), "ordinal 4096 needs ferry_xla_bind_device"));
  ferry_error_destroy(error);
}

static void bad_requests_are_refused(void **state) {
  (void)state;
  ferry_platform other = rig.standin ? FERRY_PLATFORM_HOST : FERRY_PLATFORM_CUDA;
  assert_fails(ferry_xla_bind_device(other, 0, rig.device, 0), FERRY_INVALID_ARGUMENT,
               "belongs to");
  assert_fails(ferry_xla_bind_device((ferry_platform)9, 0, NULL, 0), FERRY_INVALID_ARGUMENT,
               "9 is not a platform");

  ferry_infeed *feed = rig_infeed("in", "s32[]", 0);
  ferry_xla_attachment *attachment;
  char name[FERRY_MAX_NAME_BYTES + 2] = {0};
  memset(name, 'x', sizeof name - 1);
  assert_fails(ferry_xla_attach_infeed(rig.device, name, feed, 0, &attachment),
               FERRY_INVALID_ARGUMENT, "256 bytes");
  assert_fails(ferry_xla_attach_infeed(rig.device, "in", feed, -2, &attachment),
               FERRY_INVALID_ARGUMENT, "-2 ns");
  assert_fails(ferry_xla_attach_outfeed(rig.device, "in", NULL, 0, &attachment),
               FERRY_INVALID_ARGUMENT, "ferry_xla_attach_outfeed", "null");
  assert_fails(ferry_xla_attach_infeed(rig.device, "in", feed, 0, NULL), FERRY_INVALID_ARGUMENT,
               "out_attachment");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      rig_test(an_unknown_name_is_given_with_the_front_ends_id),
      rig_test(a_feed_is_found_by_its_own_name),
      rig_test(an_empty_name_is_the_default_feed),
      rig_test(a_later_attachment_takes_the_name_over),
      rig_test(a_waiting_call_outlives_its_attachment),
      rig_test(replacing_an_attachment_never_leaves_a_gap),
      rig_test(without_a_binding_the_shared_manager_serves),
      rig_test(an_unbound_cpu_past_the_first_asks_for_a_binding),
      rig_test(bad_requests_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
