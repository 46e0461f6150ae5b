/* Makes and checks plans. */
#pragma once

#include "passes/plan.h"
#include "target/target.h"

/* Plans a module that has been partitioned, lowered and laid out. The plan goes in its arena. */
plan *plan_create(hlo_module *module, const target *t, arena *scratch);

/* Gives each temporary an offset, and returns the arena's size (pack.c). */
int64_t plan_pack(const plan_buffer_vec *buffers, int num_steps, int64_t alignment, arena *scratch);

/* Checks, sharing no code with the planner, that each step's buffers are alive at that step and
 * that no two live buffers overlap (plan_verify.c). */
meshc_error *plan_verify(const plan *p, int64_t alignment, arena *scratch);

/* The steps, one a line, with the buffers that they touch (plan_print.c). */
void plan_print(text *out, const plan *p);
