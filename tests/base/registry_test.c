#include "base/registry.h"

#include "base/fixtures.h"

typedef struct named {
  fy_entry entry;
  int retirements;
  int destructions;
} named;

static fy_registry registry;

static void retire(fy_entry *entry) {
  ((named *)entry)->retirements++;
}

static void destroy(fy_entry *entry) {
  ((named *)entry)->destructions++;
}

static named make(fy_name name) {
  return (named){.entry = {name, retire, destroy, .uses = 1, .references = 1}};
}

static void every_part_of_a_name_counts(void **state) {
  (void)state;
  named all[] = {make((fy_name){NULL, 0, "a"}), make((fy_name){NULL, 0, "b"}),
                 make((fy_name){NULL, 1, "a"}), make((fy_name){&registry, 0, "a"})};
  for (size_t i = 0; i < 4; i++) {
    assert_null(fy_registry_find(&registry, all[i].entry.name));
    assert_ok(fy_registry_replace(&registry, &all[i].entry));
  }
  for (size_t i = 0; i < 4; i++) {
    assert_ptr_equal(fy_registry_find(&registry, all[i].entry.name), &all[i]);
    assert_true(fy_registry_remove(&registry, &all[i].entry));
  }
}

static void adding_yields_only_to_an_entry_in_service(void **state) {
  (void)state;
  named first = make((fy_name){.text = "a"});
  named second = make(first.entry.name);
  fy_entry *rival;
  assert_ok(fy_registry_add(&registry, &first.entry, &rival));
  assert_null(rival);
  assert_ok(fy_registry_add(&registry, &second.entry, &rival));
  assert_ptr_equal(rival, &first);
  assert_false(fy_registry_remove(&registry, &second.entry));

  first.entry.uses = 0; // As it is just before its `retire` removes it.
  assert_null(fy_registry_find(&registry, first.entry.name));
  assert_ok(fy_registry_add(&registry, &second.entry, &rival));
  assert_null(rival);
  assert_false(fy_registry_remove(&registry, &first.entry));
  assert_true(fy_registry_remove(&registry, &second.entry));
}

static void a_link_follows_the_name_and_keeps_only_memory(void **state) {
  (void)state;
  fy_name name = {.text = "a"};
  named first = make(name);
  named second = make(name);
  fy_link link = {0};
  assert_null(fy_link_use(&link, &registry, name));
  assert_ok(fy_registry_replace(&registry, &first.entry));
  assert_ptr_equal(fy_link_use(&link, &registry, name), &first);

  assert_ok(fy_registry_replace(&registry, &second.entry));
  fy_entry_end_use(&first.entry);
  assert_int_equal(first.retirements, 0);
  fy_entry_end_use(&first.entry);
  assert_int_equal(first.retirements, 1);
  assert_int_equal(first.destructions, 0);
  assert_ptr_equal(fy_link_peek(&link, &registry, name), &second);
  assert_int_equal(first.destructions, 1);

  assert_true(fy_registry_remove(&registry, &second.entry));
  assert_null(fy_link_use(&link, &registry, name));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_part_of_a_name_counts),
      cmocka_unit_test(adding_yields_only_to_an_entry_in_service),
      cmocka_unit_test(a_link_follows_the_name_and_keeps_only_memory),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
