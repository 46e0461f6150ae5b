/* A second opinion on a plan. It goes through the steps in order, keeping the live temporaries
 * sorted by offset. */
#include <stdlib.h>

#include "passes/planner.h"

static meshc_error *fault(const plan_buffer *buffer, const char *problem, int step) {
  return hlo_error(MESHC_INTERNAL, buffer->value, "the plan is wrong: at step %d this value %s",
                   step, problem);
}

static meshc_error *check_alive(const plan_buffer_vec *buffers, int first, int last) {
  VEC_FOR_EACH(buffer, buffers)
    if ((*buffer)->first_step > first || (*buffer)->last_step < last)
      return fault(*buffer, "is used but not alive", first);
  return NULL;
}

/* Only a streamed input may be overwritten by the step that reads it. */
static meshc_error *check_sharing(const plan_step *step) {
  for (int o = 0; o < step->outputs.count; o++) {
    const plan_buffer *output = step->outputs.at[o];
    if (output->space == PLAN_CONSTANT)
      return fault(output, "is a constant and is written", step->number);
    for (int i = 0; i < step->inputs.count; i++)
      if (step->inputs.at[i] == output && !(step->kernel && step->kernel->is_streamed[i]))
        return fault(output, "is overwritten while it is read", step->number);
    for (int other = 0; other < o; other++)
      if (step->outputs.at[other] == output) return fault(output, "is written twice", step->number);
  }
  return NULL;
}

/* `*last` becomes the number of the last step within `steps`, if it has any. */
static meshc_error *check_steps(const plan_sequence *steps, int *last) {
  VEC_FOR_EACH(step, steps) {
    *last = step->number;
    TRY(check_steps(&step->condition, last));
    int first_read = *last;
    VEC_FOR_EACH(branch, &step->branches) TRY(check_steps(branch, last));
    TRY(check_alive(&step->inputs, first_read, *last));
    TRY(check_steps(&step->body, last));
    TRY(check_alive(&step->outputs, step->number, *last));
    if (step->kind != PLAN_LOOP && step->kind != PLAN_BRANCH) TRY(check_sharing(step));
  }
  return NULL;
}

/* Where a buffer at `offset` belongs among the live ones. */
static int position_among(const plan_buffer_vec *live, int64_t offset) {
  int position = 0;
  for (int stride = 1 << 30; stride; stride /= 2)
    if (stride <= live->count - position && live->at[position + stride - 1]->offset < offset)
      position += stride;
  return position;
}

static meshc_error *add_live(plan_buffer_vec *live, plan_buffer *buffer, arena *scratch) {
  int at = position_among(live, buffer->offset);
  if ((at > 0 && live->at[at - 1]->offset + live->at[at - 1]->bytes > buffer->offset) ||
      (at < live->count && buffer->offset + buffer->bytes > live->at[at]->offset))
    return fault(buffer, "overlaps another", buffer->first_step);
  VEC_PUSH(scratch, live, buffer);
  memmove((void *)(live->at + at + 1), (void *)(live->at + at),
          (live->count - 1 - at) * sizeof(plan_buffer *));
  live->at[at] = buffer;
  return NULL;
}

static void remove_live(plan_buffer_vec *live, const plan_buffer *buffer) {
  int at = position_among(live, buffer->offset);
  memmove((void *)(live->at + at), (void *)(live->at + at + 1),
          (--live->count - at) * sizeof(plan_buffer *));
}

meshc_error *plan_verify(const plan *p, int64_t alignment, arena *scratch) {
  int last = 0;
  TRY(check_steps(&p->steps, &last));
  plan_buffer_vec *born = ARENA_ARRAY(scratch, plan_buffer_vec, p->num_steps);
  plan_buffer_vec *dying = ARENA_ARRAY(scratch, plan_buffer_vec, p->num_steps), live = {0};
  VEC_FOR_EACH(each, &p->buffers) {
    plan_buffer *buffer = *each;
    if (buffer->space != PLAN_TEMP || buffer->bytes == 0) continue;
    if (buffer->first_step > buffer->last_step || buffer->last_step >= p->num_steps)
      return fault(buffer, "dies before it is born", buffer->last_step);
    if (buffer->offset < 0 || buffer->offset % alignment ||
        buffer->offset > p->arena_bytes - buffer->bytes)
      return fault(buffer, "is misaligned or outside the arena", buffer->first_step);
    VEC_PUSH(scratch, &born[buffer->first_step], buffer);
    VEC_PUSH(scratch, &dying[buffer->last_step], buffer);
  }
  for (int step = 0; step < p->num_steps; step++) {
    VEC_FOR_EACH(buffer, &born[step]) TRY(add_live(&live, *buffer, scratch));
    VEC_FOR_EACH(buffer, &dying[step]) remove_live(&live, *buffer);
  }
  return NULL;
}
