/* The PTX interpreter: what instructions compute, and what it must refuse. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tests/gpusim/ptx/ptx.h"

/* It needs the headers above. */
#include <cmocka.h>

enum { THREADS = 64, BASE = 4096 };

static uint32_t results[THREADS];
static ptx_failure failure;

static ptx_region find_results(const void *memory, uint64_t address) {
  (void)memory, (void)address;
  return (ptx_region){BASE, sizeof results, (uint8_t *)results, .writable = true};
}

/* Runs `body` in one block. It starts with the thread's number in %r0, and leaves a result in %r1.
 */
static bool run(const char *body, unsigned seed) {
  char text[4096];
  snprintf(text, sizeof text,
           ".version 8.0\n.target sm_80\n.address_size 64\n"
           ".const .align 4 .u32 table[2] = {7, 9};\n"
           ".visible .entry test(.param .u64 out) {\n"
           ".reg .pred %%p<2>; .reg .b16 %%h<2>; .reg .b32 %%r<4>; .reg .b64 %%rd<4>;\n"
           ".shared .align 4 .b8 tile[256];\n"
           "ld.param.b64 %%rd0, [out]; mov.u32 %%r0, %%tid.x; mad.wide.u32 %%rd0, %%r0, 4, %%rd0;\n"
           "%s\nst.global.b32 [%%rd0], %%r1; ret; }",
           body);
  uint64_t out = BASE;
  ptx_module module;
  bool finished = ptx_parse(text, &module, &failure) && ptx_run(&(ptx_launch){&module,
                                                                              module.kernels,
                                                                              {1, 1, 1},
                                                                              {THREADS, 1, 1},
                                                                              0,
                                                                              (uint8_t *)&out,
                                                                              seed,
                                                                              NULL,
                                                                              find_results},
                                                                &failure);
  ptx_free(&module);
  return finished;
}

static void instructions_compute_as_specified(void **state) {
  static const struct {
    const char *body;
    uint32_t expected;
  } cases[] = {
      {"mul.hi.s32 %r1, -2, 3;", 0xFFFFFFFF},
      {"mul.hi.u32 %r1, -2, 3;", 2},
      {"mul.hi.u64 %rd1, -1, 5; cvt.u32.u64 %r1, %rd1;", 4},
      {"shr.s32 %r1, -8, 40;", 0xFFFFFFFF},
      {"shl.b32 %r1, 1, 32;", 0},
      {"rem.s32 %r1, -7, 3;", 0xFFFFFFFF},
      {"bfe.s32 %r1, 0xF0, 4, 4;", 0xFFFFFFFF},
      {"bfi.b32 %r1, 5, 0xFFFF, 4, 4;", 0xFF5F},
      {"prmt.b32 %r1, 0x33221180, 0x77665544, 0x7148U;", 0x771144FF},
      {"shf.l.wrap.b32 %r1, 0x80000001, 0x80000001, 33;", 3},
      {"clz.b64 %r1, 1;", 63},
      {"add.cc.u32 %r1, -1, 1; addc.u32 %r1, 5, 0;", 6},
      {"min.relu.s32 %r1, -3, 7;", 0},
      {"max.s16x2 %r1, 0xFFFF0002, 0x00010001;", 0x00010002},
      {"mov.b32 {_, %h0}, 0x12345678; mov.b32 %r1, {%h0, %h0};", 0x12341234},
      {"fma.rn.f32 %r1, 0f3F800001, 0f3F800001, 0fBF800002;", 0x28800000},
      {"min.f32 %r1, 0f7FC00000, 0f3F800000;", 0x3F800000},
      {"min.NaN.f32 %r1, 0f7FC00000, 0f3F800000;", 0x7FFFFFFF},
      {"setp.neu.f32 %p0, 0f7FC00000, 0f00000000; selp.b32 %r1, 1, 0, %p0;", 1},
      {"add.rn.f16x2 %r1, 0x3C004000, 0x3C004000;", 0x40004400},
      {"cvt.rn.bf16x2.f32 %r1, 0f3F808000, 0f3F818000;", 0x3F803F82},
      {"cvt.rn.f16.f32 %h0, 0f477FF000; cvt.u32.u16 %r1, %h0;", 0x7C00},
      {"cvt.rz.f16.f32 %h0, 0f477FF000; cvt.u32.u16 %r1, %h0;", 0x7BFF},
      {"cvt.rn.f16.f32 %h0, 0f33C00000; cvt.u32.u16 %r1, %h0;", 2},
      {"cvt.rn.f32.u64 %r1, -1;", 0x5F800000},
      {"cvt.rzi.s32.f32 %r1, 0f4F800000;", 0x7FFFFFFF},
      {"cvt.rmi.f32.f32 %r1, 0fBFC00000;", 0xC0000000},
      {"ld.const.b32 %r1, [table+4];", 9},
      {"setp.lt.u32 %p0, %r0, 3; vote.sync.ballot.b32 %r1, %p0, -1;", 7},
      {"shfl.sync.down.b32 %r1, %r0, 5, 31, -1;", 5},
      {"ld.shared.b32 %r1, [tile];", 0xFFFFFFFF},
  };
  (void)state;
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    if (!run(cases[i].body, 0)) fail_msg("%s: %s", cases[i].body, failure.message);
    if (results[0] != cases[i].expected) fail_msg("%s gave 0x%x", cases[i].body, results[0]);
  }
}

/* The odd lanes leave by a block that lies after the shuffle. */
static void a_shuffle_waits_for_diverged_lanes(void **state) {
  (void)state;
  assert_true(
      run("and.b32 %r2, %r0, 1; setp.eq.b32 %p0, %r2, 1; @%p0 bra ODD;\n"
          "JOIN: shfl.sync.bfly.b32 %r1, %r2, 1, 31, -1; bra DONE;\n"
          "ODD: add.s32 %r2, %r0, 100; bra JOIN;\nDONE:",
          0));
  for (int i = 0; i < THREADS; i++) assert_int_equal(results[i], i % 2 ? 0 : i + 101);
}

static bool reverses_through_shared_memory(const char *barrier, unsigned seed) {
  char body[512];
  snprintf(body, sizeof body,
           "mad.wide.u32 %%rd1, %%r0, 4, tile; st.shared.b32 [%%rd1], %%r0; %s\n"
           "mad.wide.s32 %%rd1, %%r0, -4, tile; ld.shared.b32 %%r1, [%%rd1+252];",
           barrier);
  return run(body, seed) && results[0] == THREADS - 1 && results[THREADS - 1] == 0;
}

static void a_missing_barrier_gives_a_wrong_answer(void **state) {
  (void)state;
  for (unsigned seed = 0; seed < 4; seed++) {
    assert_true(reverses_through_shared_memory("bar.sync 0;", seed));
    assert_false(reverses_through_shared_memory("", seed));
  }
}

static void faults_are_named(void **state) {
  static const char *const cases[][2] = {
      {"frob.b32 %r1, %r0;", "unsupported instruction 'frob.b32'"},
      {"add.rz.f32 %r1, %r0, %r0;", "unsupported instruction"},
      {"mov.b32 %r1, %r4;", "'%r4' is not declared"},
      {"ld.global.b32 %r1, [%rd0+4];", "thread 63: 4-byte read at 0x1100 is out of bounds"},
      {"ld.global.v2.b32 {%r1, %r2}, [%rd0];", "misaligned"},
      {"st.shared.b32 [tile+256], %r0;", "out of bounds"},
      {"ld.b32 %r1, [tile];", "out of bounds"},
      {"setp.eq.b32 %p0, %r0, 0; @%p0 bar.sync 0; bar.sync 0;", "different barriers"},
      {"setp.eq.b32 %p0, %r0, 0; @%p0 bar.warp.sync -1; bar.sync 0;", "never arrive"},
  };
  (void)state;
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_false(run(cases[i][0], 0));
    if (!strstr(failure.message, cases[i][1])) fail_msg("%s: %s", cases[i][0], failure.message);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(instructions_compute_as_specified),
      cmocka_unit_test(a_shuffle_waits_for_diverged_lanes),
      cmocka_unit_test(a_missing_barrier_gives_a_wrong_answer),
      cmocka_unit_test(faults_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
