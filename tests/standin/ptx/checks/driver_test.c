// What the driver relies on: the spans that a kernel uses, its parameters, and the refusals.
#include "standin/ptx/checks/fixture.h"

// `expected` counts from the start of the window, and is all zero for an empty span.
static bool is_span(const ptx_window *window, ptx_span span, ptx_span expected) {
  uint64_t start = window->addresses.begin;
  return expected.end == 0
             ? span.begin >= span.end
             : span.begin == start + expected.begin && span.end == start + expected.end;
}

TEST(spans_cover_exactly_what_a_kernel_touches) {
  static const struct {
    const char *statements;
    ptx_span read[WINDOWS], written[WINDOWS];
  } cases[] = {
      {"ld.global.b32 r, [own+8];", .read = {{8, 264}}},
      {"st.global.b8 [own+1], 0;", .written = {{1, 254}}},
      {"ld.v2.b64 {x, y}, [base+1008]; st.v4.b32 [base+1024], {t, t, t, t};",
       .read = {{1008, 1024}}, .written = {[1] = {0, 16}}},
      {"mad.wide.s32 x, t, -4, base; ld.b16 h, [x+300];", .read = {{48, 302}}},
      {"ld.b32 r, [base+40]; ld.b32 r, [base+8]; ld.b32 r, [base+20];", .read = {{8, 44}}},
      {"setp.eq.u32 p, t, 37; @p st.b32 [own], t;", .written = {{148, 152}}},
      {"setp.gt.u32 p, t, 2; @p ret; ld.b32 r, [own];", .read = {{0, 12}}},
      {"mov.pred p, 0; mov.b64 x, 1; @p st.b32 [x], t;", .written = {{0}}},
      {"red.global.max.u64 [base+16], 0;", .read = {{16, 24}}, .written = {{16, 24}}},
      {"st.b32 [own+1000], t;", .written = {{1000, 1024}, {0, 232}}},
      {"and.b32 s, t, 1; mad.wide.u32 x, s, 2048, own; ld.b32 r, [x];",
       .read = {{0, 252}, [2] = {4, 256}}},
      {".shared .b32 a; .local .b32 b; cvta.shared.u64 x, a; st.b32 [x], t; ld.b32 r, [b];",
       .read = {{0}}},
      {".global .b32 v[4]; ld.global.b32 r, [v+4];", .read = {[WINDOWS - 1] = {4, 8}}},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    bool has_ended = run_block(load_kernel(NULL, cases[i].statements), THREADS);
    for (size_t j = 0; j < WINDOWS; j++) {
      const ptx_window *window = &the.windows[j];
      if (!has_ended || !is_span(window, window->read, cases[i].read[j]) ||
          !is_span(window, window->written, cases[i].written[j])) {
        fail_msg("`%s` is wrong in window %zu. %s", cases[i].statements, j, the.error.message);
      }
    }
  }
}

TEST(spans_stay_exact_in_more_windows_than_are_cached) {
  ptx_module *module = load_kernel(NULL, "mad.wide.u32 x, t, 1024, own; st.b32 [x], t;"
                                         "st.b8 [x+100], 1;");
  for (size_t i = 0; i < WINDOWS; i++) {
    the.windows[i].written = (ptx_span){UINT64_MAX, 0}; // The driver's way to say empty.
  }
  assert_true(run_block(module, WINDOWS));
  for (size_t i = 0; i < WINDOWS; i++) {
    assert_true(is_span(&the.windows[i], the.windows[i].written, (ptx_span){4 * i, 4 * i + 101}));
    assert_int_equal(the.words[i][i], i);
  }
}

TEST(a_module_describes_its_kernels_and_variables) {
  ptx_module *module =
      load(HEADER ".extern .global .b32 v[2]; .extern .func f();"
                  ".entry k(.param .u8 a, .param .align 16 .b8 b[20], .param .u64 c) { call f; }"
                  "\n" HEADER ".visible .global .b32 v[2] = {3, 4}; .visible .func f() { ret; }");
  assert_non_null(module);
  assert_null(ptx_find_kernel(module, "f"));
  const ptx_function *kernel = ptx_find_kernel(module, "k");
  const ptx_parameter expected[] = {{0, 1}, {16, 20}, {40, 8}};
  assert_int_equal(ptx_parameter_count(kernel), COUNT_OF(expected));
  for (size_t i = 0; i < COUNT_OF(expected); i++) {
    assert_int_equal(ptx_parameter_at(kernel, i).offset, expected[i].offset);
    assert_int_equal(ptx_parameter_at(kernel, i).bytes, expected[i].bytes);
  }
  ptx_span found;
  assert_false(ptx_find_variable(module, "w", &found));
  assert_true(ptx_find_variable(module, "v", &found));
  assert_true(is_span(&the.windows[WINDOWS - 1], found, (ptx_span){0, 8}));
  assert_int_equal(the.words[WINDOWS - 1][1], 4);
  ptx_unload(module);
}

typedef struct refusal {
  const char *statements;
  const char *phrase;
  const char *declarations;
} refusal;

static void assert_refused(bool has_succeeded, const refusal *expected) {
  if (has_succeeded || strstr(the.error.message, expected->phrase) == NULL) {
    fail_msg("expected \"%s\", got \"%s\"", expected->phrase, the.error.message);
  }
}

TEST(a_refused_module_gives_the_cause) {
  static const refusal cases[] = {
      {"frob.b32  r,\n s;", .phrase = "unknown opcode frob, in `frob.b32 r, s`"},
      {"add.frob.s32 r, r, r;", .phrase = "unknown modifier .frob"},
      {"add.rn.s32 r, r, r;", .phrase = "add does not take these modifiers and types"},
      {".frob 1;", .phrase = "unknown directive .frob"},
      {"mov.u32 r, %clock;", .phrase = "unknown name %clock"},
      {"bra nowhere; ret;", .phrase = "unknown label nowhere, in `bra nowhere`"},
      {"ld.v4.b32 {r, s}, [base];", .phrase = "the vector cannot have 2 elements"},
      {"{", .phrase = "the text ends too soon"},
      {"call vprintf;", "unknown function vprintf", ".extern .func vprintf();"},
      {"call f;", "the function has other parameters", ".func f(.param .b32 a) { ret; }"},
      {"", "never defined, in `.extern .global .b32 v`", ".extern .global .b32 v;"},
      {"", "there is no room for the variable", ".global .b8 v[2000];"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    assert_refused(load_kernel(cases[i].declarations, cases[i].statements) != NULL, &cases[i]);
  }
}

TEST(a_stopped_kernel_gives_the_cause) {
  static const refusal cases[] = {
      {"setp.eq.u32 p, t, 37; @p trap;",
       .phrase = "the kernel trapped, for thread 37 of block (0, 0, 0) of sample, in `@p trap`"},
      {"call f;", "the kernel trapped", ".func f() { trap; }"},
      {"ld.b64 x, [own];", .phrase = "the 8 bytes at 0x700000004 are misaligned, for thread 1 "},
      {"st.v2.b32 [base+4], {t, t};", .phrase = "the 8 bytes at 0x700000004 are misaligned"},
      {"red.add.u32 [base+2], 1;", .phrase = "the 4 bytes at 0x700000002 are misaligned"},
      {"ld.b8 h, [base+-1];", .phrase = "the 1 bytes at 0x6ffffffff are out of bounds"},
      {"st.b32 [own+12280], t;", .phrase = "at 0x700003000 are out of bounds, for thread 2 "},
      {".shared .b8 a[6]; ld.shared.b32 r, [a+4];", .phrase = "out of bounds"},
      {".local .b32 a; st.local.b32 [a+4], t;", .phrase = "out of bounds"},
      {"ld.param.b32 r, [memory+8];", .phrase = "out of bounds"},
      {"st.shared.b32 [a+256], t;", "out of bounds", ".extern .shared .b32 a[];"},
      {"st.param.b64 [memory], x;", .phrase = "a kernel's parameters cannot be written"},
      {"shr.u32 s, t, 5; bar.sync s;", .phrase = "other threads wait at barrier 0, for thread 32 "},
      {"setp.lt.u32 p, t, 32; @p barrier.cluster.wait; bar.sync 0;",
       .phrase = "other threads wait for their cluster, for thread 32 "},
      {"bar.sync 0, 96;", .phrase = "too few threads reach the barrier, for thread 0 "},
      {"bar.sync 0, 48;", .phrase = "a barrier counts whole warps"},
      {"setp.eq.u32 p, t, 0; @p barrier.sync 0; shfl.sync.idx.b32 r, t, 0, 31, -1;",
       .phrase = "some of the member lanes never arrive"},
      {"list: .branchtargets end; brx.idx t, list; end:", .phrase = "there is no target 1"},
      {"call f;", "a function may not call itself", ".func f() { call f; }"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    ptx_module *module = load_kernel(cases[i].declarations, cases[i].statements);
    assert_non_null(module);
    assert_refused(run_block(module, THREADS), &cases[i]);
  }
  assert_refused(run_block(load(HEADER ".entry sample() .reqntid 32 { ret; }"), THREADS),
                 &(refusal){.phrase = "sample cannot run in a block of (64, 1, 1)"});
  assert_refused(run_block(load(HEADER ".entry sample() .reqnctapercluster 2 { ret; }"), THREADS),
                 &(refusal){.phrase = "clusters of sample cannot run in a grid of (1, 1, 1)"});
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(spans_cover_exactly_what_a_kernel_touches),
      cmocka_unit_test(spans_stay_exact_in_more_windows_than_are_cached),
      cmocka_unit_test(a_module_describes_its_kernels_and_variables),
      cmocka_unit_test(a_refused_module_gives_the_cause),
      cmocka_unit_test(a_stopped_kernel_gives_the_cause),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
