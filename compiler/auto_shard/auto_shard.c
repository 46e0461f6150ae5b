/* Surveys the program once, lets the trials find the best shardings, and keeps their plan. */
#include "compiler/auto_shard/auto_shard.h"

#include "compiler/auto_shard/verdict.h"

/* Whatever `t->refusal` holds afterwards is the caller's. */
static meshc_error *choose(trials *t) {
  static const shard_choice nothing;
  pipeline survey;
  TRY(pipeline_start(&survey, arena_new_child(t->scratch), arena_new_child(t->scratch), t->program,
                     &t->options, &nothing));
  TRY(pipeline_run(&survey, "prepare"));
  t->survey = &survey;
  TRY(trials_run(t));
  if (t->plan) t->plan->verdict = verdict_of(t->home, t);
  return NULL;
}

/* The trials' plan, made with no dumps and no word of its progress. */
static meshc_error *plan_best(pipeline *p, arena *a, arena *scratch, const meshc_program *program,
                              const meshc_options *options) {
  trials t = {a, arena_new_child(scratch), program, *options, options};
  t.options.dump_directory = NULL;
  t.options.progress = NULL;
  meshc_error *error = choose(&t);
  if (!error && !t.plan) return t.refusal;
  meshc_error_free(t.refusal);
  if (error) return error;
  *p = *t.plan;
  p->options = options;
  p->scratch = scratch;
  arena_release(scratch);
  return NULL;
}

meshc_error *auto_shard_start(pipeline *p, arena *a, arena *scratch, const meshc_program *program,
                              const meshc_options *options) {
  pipeline best = {0};
  if (options->auto_shard) TRY(plan_best(&best, a, scratch, program, options));
  TRY(pipeline_start(p, a, scratch, program, options, best.choice));
  p->verdict = best.verdict;
  return NULL;
}

meshc_error *auto_shard_plan(pipeline *p, arena *a, arena *scratch, const meshc_program *program,
                             const meshc_options *options) {
  if (options->auto_shard && !options->dump_directory)
    return plan_best(p, a, scratch, program, options);
  TRY(auto_shard_start(p, a, scratch, program, options));
  return pipeline_run(p, "plan");
}
