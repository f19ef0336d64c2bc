// What kernels compute. The expected values follow from the definitions in the PTX ISA.
#include <fenv.h>
#include <inttypes.h>

#include "standin/ptx/checks/fixture.h"

// Each leaves its result in one of p, h, r and x, and the others alone.
static const struct {
  const char *statements;
  uint64_t expected;
} edge_cases[] = {
    {"add.u32 s, 0xffffffff, 3; shr.u32 r, s, 1;", 1},
    {"mul.hi.s32 r, -2, 3;", 0xffffffff},
    {"mul.hi.u64 x, -1, -1;", 0xfffffffffffffffe},
    {"mad.wide.s32 x, -2, 3, 1;", (uint64_t)-5},
    {"div.s32 r, -7, 2;", (uint32_t)-3},
    {"rem.u16 h, 0xffff, 10;", 5},
    {"min.s16 h, 0x8000, 1;", 0x8000},
    {"add.cc.u64 y, -1, 1; addc.u64 x, 5, 0;", 6},
    {"sub.cc.u32 s, 0, 1; subc.u32 r, 5, 0;", 4},
    {"setp.lt.s32 p, -1, 0;", 1},
    {"setp.lo.u32 q|p, -1, 0;", 1},

    {"shl.b64 x, 1, 64;", 0},
    {"shr.s32 r, 0x80000000, 99;", 0xffffffff},
    {"shf.l.wrap.b32 r, 0x80000000, 1, 33;", 3},
    {"shf.r.clamp.b32 r, 5, 7, 33;", 7},
    {"bfe.s32 r, 0x80000000, 28, 8;", 0xfffffff8},
    {"bfe.s32 r, -1, 4, 0;", 0},
    {"bfi.b32 r, 0xff, 1, 28, 8;", 0xf0000001},
    {"clz.b32 r, 0;", 32},
    {"bfind.s32 r, -1;", 0xffffffff},
    {"brev.b32 r, 6;", 0x60000000},
    {"prmt.b32 r, 0x33221180, 0x77665544, 0x8701;", 0xff778011},
    {"lop3.b32 r, 0xf0, 0xcc, 0xaa, 0x1a;", 0x1a},
    {"mov.b32 {_, g}, 0x12345678; mov.b32 r, {g, g};", 0x12341234},
    {"st.u8 [base], 0x80; ld.s8 r, [base];", 0xffffff80},

    // 0f33800000 is half a unit in the last place of 1.
    {"add.rn.f32 r, 1.0, 0f33800000;", 0x3f800000},
    {"add.rp.f32 r, 1.0, 0f33800000;", 0x3f800001},
    {"sub.rm.f64 x, 1.0, 1.0;", 0x8000000000000000},
    {"mul.rz.f32 r, 0f7f7fffff, 2.0;", 0x7f7fffff},
    {"mul.f32 r, 0f80800000, 0.5;", 0x80400000},
    {"mul.ftz.f32 r, 0f80800000, 0.5;", 0x80000000},
    {"fma.rn.f32 r, 0f3f800001, 0f3f800001, 0fbf800002;", 0x28800000},
    // The product is a tie, which an addend far below a double's last place breaks.
    {"mov.b16 h, 0x3f88; mov.b16 g, 1; fma.rn.bf16 h, h, h, g;", 0x3f91},
    {"mov.b32 s, 0x7bff3c00; add.f16x2 r, s, s;", 0x7c004000},
    {"add.sat.f32 r, 0f7fc00000, 1.0;", 0},
    {"min.f32 r, 0f7fc00000, 1.0;", 0x3f800000},
    {"max.NaN.f32 r, 0f7fc00000, 1.0;", 0x7fffffff},
    {"min.f32 r, 0f00000000, 0f80000000;", 0x80000000},
    {"copysign.f32 r, -1.0, 2.0;", 0xc0000000},
    {"setp.ne.f32 p, 0f7fc00000, 1.0;", 0},
    {"setp.ltu.f32 p, 0f7fc00000, 1.0;", 1},

    {"mov.b32 s, 0x180; cvt.s64.s8 x, s;", (uint64_t)-128},
    {"cvt.sat.u8.s32 r, -1;", 0},
    {"cvt.rni.s32.f32 r, 2.5;", 2},
    {"cvt.rmi.s32.f32 r, -0.5;", 0xffffffff},
    {"cvt.rzi.s32.f32 r, 0f4f000000;", 0x7fffffff},
    {"cvt.rzi.s32.f32 r, 0f7fc00000;", 0},
    {"cvt.rzi.s64.f32 x, 0f7fc00000;", 0x8000000000000000},
    {"cvt.rn.f32.u64 r, 0x8000008000000001;", 0x5f000001},
    {"cvt.rn.f16.f32 h, 65520.0;", 0x7c00},
    {"cvt.rz.f16.f32 h, 1e9;", 0x7bff},
    {"cvt.rn.f16.f32 h, 0f33000000;", 0},
    {"cvt.rn.f16.f32 h, 0f33000001;", 1},
    {"mov.b16 g, 0x8001; cvt.f32.f16 r, g;", 0xb3800000},
    {"cvt.rn.bf16x2.f32 r, 0f3f808000, 0f3f818000;", 0x3f803f82},
    {"cvt.rn.satfinite.e4m3x2.f32 h, 1e9, -1.0;", 0x7eb8},
};

TEST(instructions_keep_to_their_definitions) {
  for (size_t i = 0; i < COUNT_OF(edge_cases); i++) {
    char body[512];
    snprintf(body, sizeof body,
             "mov.pred p, 0; mov.b16 h, 0; mov.b32 r, 0; mov.b64 x, 0; %s selp.b32 s, 1, 0, p;"
             "st.v2.b32 [base], {r, s}; st.b16 [base+8], h; st.b64 [base+16], x;",
             edge_cases[i].statements);
    bool has_ended = run_block(load_kernel(NULL, body), 1);
    const uint32_t *words = the.words[0];
    uint64_t result = words[0] | words[1] | words[2] | words[4] | (uint64_t)words[5] << 32;
    if (!has_ended || result != edge_cases[i].expected) {
      fail_msg("`%s` gave %#" PRIx64 ". %s", edge_cases[i].statements, result, the.error.message);
    }
  }
}

// These threads stand at the ends of the two warps, and in the middle of the first.
static const unsigned probes[] = {0, 1, 15, 16, 31, 32, 63};

#define NUMBERED_TILE                                                                              \
  ".shared .align 16 .b32 tile[64]; mov.u32 s, tile; mad.lo.u32 s, t, 4, s;"                       \
  "mad.lo.u32 r, t, 0x20002, 0x10000; st.shared.b32 [s], r; bar.sync 0;"                           \
  "mov.u32 s, tile; and.b32 r, t, 15; mad.lo.u32 s, r, 16, s;"

// Each leaves a result in r, for every thread of a block.
static const struct {
  const char *statements;
  uint32_t expected[COUNT_OF(probes)];
  const char *declarations;
} block_cases[] = {
    {"shfl.sync.down.b32 r, t, 1, 31, -1;", .expected = {1, 2, 16, 17, 31, 33, 63}},
    {"shfl.sync.up.b32 r|p, t, 1, 0x1000, -1; @!p mov.b32 r, 99;",
     .expected = {99, 0, 14, 99, 30, 99, 62}},
    {"mov.b32 r, t; shfl.sync.bfly.b32 r, r, 16, 31, -1;", .expected = {16, 17, 31, 0, 15, 48, 47}},
    {"shfl.sync.idx.b32 r, t, 3, 0x101f, -1;", .expected = {3, 3, 3, 19, 19, 35, 51}},
    // The lanes that jump reach the shuffle last, from an instruction that comes after it.
    {"mov.b32 s, t; setp.lt.u32 p, t, 16; @p bra away; back: shfl.sync.bfly.b32 r, s, 16, 31, -1;"
     "bra end; away: add.u32 s, s, 100; bra back; end:",
     .expected = {16, 17, 31, 100, 115, 48, 47}},
    {"setp.lt.u32 p, t, 3; vote.sync.ballot.b32 r, !p, -1;",
     .expected = {~7U, ~7U, ~7U, ~7U, ~7U, ~0U, ~0U}},
    {"redux.sync.add.u32 r, t, -1;", .expected = {496, 496, 496, 496, 496, 1520, 1520}},
    {"mov.b32 r, 0; again: add.u32 r, r, 2; setp.le.u32 p, r, t; @p bra again;",
     .expected = {2, 2, 16, 18, 32, 34, 64}},

    {".shared .b32 tile[64]; mov.u32 s, tile; mad.lo.u32 r, t, 4, s; st.shared.b32 [r], t;"
     "bar.sync 0; mad.lo.s32 r, t, -4, s; ld.shared.b32 r, [r+252];",
     .expected = {63, 62, 48, 47, 32, 31, 0}},
    {".shared .b32 fixed; cvta.shared.u64 x, dynamic; st.b32 [x], 5; st.shared.b32 [fixed], 2;"
     "ld.shared.b32 r, [dynamic];",
     {5, 5, 5, 5, 5, 5, 5},
     ".extern .shared .b32 dynamic[];"},
    {".local .b32 mine; cvta.local.u64 x, mine; st.b32 [x], t; bar.sync 0; ld.local.b32 r, [mine];",
     .expected = {0, 1, 15, 16, 31, 32, 63}},
    // Each half of the tile holds its own index, and thread t gives the address of row t % 16.
    {NUMBERED_TILE "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {s, r}, [s];",
     .expected = {0x410040, 0x430042, 0x5f005e, 0x610060, 0x7f007e, 0x410040, 0x7f007e}},
    {NUMBERED_TILE "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {r}, [s];",
     .expected = {0x80000, 0x180010, 0x3b0033, 0xc0004, 0x3f0037, 0x80000, 0x3f0037}},
    {".shared .align 16 .b32 tile[64]; mov.u32 s, tile; mad.lo.u32 r, t, 4, s; shr.u32 s, t, 5;"
     "mad.lo.s32 s, s, -384, r; mad.lo.u32 s, t, 12, s;"
     "stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [s], {t}; bar.sync 0; ld.shared.b32 r, [r];",
     .expected = {0x40000, 0xc0008, 0, 0x60002, 0, 0x240020, 0}},
    // The second warp passes a barrier of its own while the first waits for the whole block.
    {"setp.lt.u32 p, t, 32; @p bra all; barrier.sync 0, 32; st.b32 [base+512], 9;"
     "all: bar.sync 1; ld.b32 r, [base+512];",
     .expected = {9, 9, 9, 9, 9, 9, 9}},
    {"red.add.u32 [base+512], 1; bar.sync 0, 64; ld.b32 r, [base+512];",
     .expected = {64, 64, 64, 64, 64, 64, 64}},
    // A barrier does not wait for threads that have ended.
    {"setp.gt.u32 p, t, 15; @p exit; red.add.u32 [base+512], 1; bar.sync 0; ld.b32 r, [base+512];",
     .expected = {16, 16, 16, 0, 0, 0, 0}},

    {"atom.global.add.u32 r, [own], t; atom.global.exch.b32 r, [own], 7;",
     .expected = {0, 1, 15, 16, 31, 32, 63}},
    {"st.b32 [own], t; atom.inc.u32 r, [own], 16; ld.b32 r, [own];",
     .expected = {1, 2, 16, 0, 0, 0, 0}},
    {"st.b32 [own], t; atom.dec.u32 r, [own], 16; ld.b32 r, [own];",
     .expected = {16, 0, 14, 15, 16, 16, 16}},
    {"retry: ld.volatile.b32 s, [base+512]; add.u32 r, s, t; atom.cas.b32 r, [base+512], s, r;"
     "setp.ne.u32 p, r, s; @p bra retry; bar.sync 0; ld.b32 r, [base+512];",
     .expected = {2016, 2016, 2016, 2016, 2016, 2016, 2016}},
    // An atomic sum flushes subnormal numbers in global memory only, however it is addressed.
    {".shared .b32 sum; st.shared.b32 [sum], 0; cvta.shared.u64 x, sum; setp.lt.u32 p, t, 16;"
     "selp.b64 x, x, own, p; bar.sync 0; red.add.f32 [x], 0f00000001; bar.sync 0; ld.b32 r, [x];",
     .expected = {16, 16, 16, 0, 0, 0, 0}},

    {"mov.b32 r, 7; setp.lt.u32 p, t, 32; @p bra end; { .param .b32 in; .param .b32 out;"
     "st.param.b32 [in], t; call (out), halve, (in); ld.param.b32 r, [out]; } end:",
     {7, 7, 7, 7, 7, 16, 63},
     ".func (.param .b32 b) halve(.param .b32 a) { .reg .b32 r, s; .reg .pred p;"
     "ld.param.b32 r, [a]; and.b32 s, r, 1; setp.eq.b32 p, s, 1; @p bra odd; shr.u32 r, r, 1;"
     "st.param.b32 [b], r; ret; odd: st.param.b32 [b], r; ret; }"},
    {"and.b32 s, t, 3; mov.u64 x, table; mad.wide.u32 x, s, 2, x; ld.const.u16 r, [x];",
     {5, 6, 0, 5, 0, 5, 0},
     ".const .u16 table[4] = {5, 6};"},
};

TEST(the_threads_of_a_block_work_together) {
  for (size_t i = 0; i < COUNT_OF(block_cases); i++) {
    char body[512];
    snprintf(body, sizeof body, "%s st.b32 [own], r;", block_cases[i].statements);
    bool has_ended = run_block(load_kernel(block_cases[i].declarations, body), THREADS);
    for (size_t j = 0; j < COUNT_OF(probes); j++) {
      uint32_t result = the.words[0][probes[j]];
      if (!has_ended || result != block_cases[i].expected[j]) {
        fail_msg("`%s` gave thread %u %u. %s", body, probes[j], result, the.error.message);
      }
    }
  }
}

TEST(each_thread_of_a_grid_runs_once) {
  ptx_module *module = load_kernel(
      NULL, "mov.u32 r, %ctaid.z; mov.u32 s, %ctaid.x; mad.lo.u32 r, r, 2, s;"
            "mov.u32 s, %tid.z; mad.lo.u32 r, r, 3, s; mov.u32 s, %tid.y; mad.lo.u32 r, r, 5, s;"
            "mul.wide.u32 x, r, 12; add.u64 x, x, own; red.add.u32 [x], 1;");
  assert_true(run_grid(module, (ptx_launch){.grid = {2, 1, 2}, .block = {3, 5, 3}}));
  for (size_t i = 0; i < COUNT_OF(the.words[0]); i++) {
    assert_int_equal(the.words[0][i], i < 4 * 45);
  }
}

// Each block counts its threads in, twice, and reads the count that its whole cluster has reached.
TEST(the_blocks_of_a_cluster_wait_for_each_other) {
#define WAIT "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;"
#define COUNT_IN "red.add.u32 [base], 1;"
  ptx_module *module = load(
      HEADER ".entry sample(.param .u64 memory) .explicitcluster .reqnctapercluster 2, 2 {"
             ".reg .b32 b, r; .reg .b64 base, own; .shared .b32 kept; ld.param.u64 base, [memory];"
             "mov.u32 b, %ctaid.y; mov.u32 r, %ctaid.x; mad.lo.u32 b, b, 4, r;"
             "st.shared.b32 [kept], b; bar.sync 0;" COUNT_IN WAIT "bar.sync 0;" COUNT_IN WAIT
             "ld.shared.b32 b, [kept]; mad.wide.u32 own, b, 4, base;"
             "ld.b32 r, [base]; st.b32 [own+4], r; }");
  assert_true(run_grid(module, (ptx_launch){.grid = {4, 2, 1}, .block = {THREADS, 1, 1}}));
  const uint32_t expected[] = {1024, 512, 512, 1024, 1024, 512, 512, 1024, 1024};
  assert_memory_equal(the.words[0], expected, sizeof expected);
}

TEST(a_kernel_and_its_caller_keep_their_own_rounding) {
  ptx_module *module = load_kernel(NULL, "add.f32 r, 1.0, 0f33800000; st.b32 [base], r;");
  fesetround(FE_UPWARD);
  bool has_ended = run_block(module, 1);
  int rounding = fegetround();
  fesetround(FE_TONEAREST);
  assert_true(has_ended);
  assert_int_equal(rounding, FE_UPWARD);
  assert_int_equal(the.words[0][0], 0x3f800000);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(instructions_keep_to_their_definitions),
      cmocka_unit_test(the_threads_of_a_block_work_together),
      cmocka_unit_test(each_thread_of_a_grid_runs_once),
      cmocka_unit_test(the_blocks_of_a_cluster_wait_for_each_other),
      cmocka_unit_test(a_kernel_and_its_caller_keep_their_own_rounding),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
