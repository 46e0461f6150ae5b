/* Follows the order of the source, with two exceptions. A short chain of tasks that frees about as
 * much as it takes runs as soon as it can: a gradient is made, reduced and applied at once. A task
 * that takes more waits until something needs it: a weight is gathered just before its use.
 *
 * Matmuls, convolutions, loops and conditionals never wait, which keeps the program's own order of
 * layers. */
#include "passes/dataflow.h"

enum { MAX_CHAIN = 6 };

typedef struct {
  arena *scratch;
  flow_task_vec order, candidates, chains, path;
  bool *is_done;         /* By task. */
  int *waiting_for;      /* By task: predecessors not yet done. */
  int *next_predecessor; /* By task. */
  flow_task **replacer;  /* By value: the task whose result takes its memory. */
  int *readers_left;     /* By value. */
  int *counted_in; /* By value: the last query that counted it, since a task may read it twice. */
  int queries;
} scheduler;

typedef struct {
  int64_t read, freed; /* Of temporaries only. */
} consumption;

static consumption consumed_by(scheduler *s, const flow_task *task) {
  consumption total = {0};
  s->queries++;
  VEC_FOR_EACH(read, &task->reads) {
    const flow_value *value = *read;
    if (!value->producer || s->counted_in[value->id] == s->queries) continue;
    s->counted_in[value->id] = s->queries;
    total.read += value->bytes;
    if (s->readers_left[value->id] == 1 && !value->is_result) total.freed += value->bytes;
  }
  return total;
}

/* Whether another task has yet to read `value`. */
static bool has_other_readers(const scheduler *s, const flow_value *value, const flow_task *task) {
  int left = s->readers_left[value->id];
  for (int i = 0; i < task->reads.count && left == 1; i++)
    if (task->reads.at[i] == value) return false;
  return left > 0;
}

/* The new memory that the task's results take; -1 if running it now would cost a copy, because an
 * old value that it overwrites still has readers. */
static int64_t taken_by(const scheduler *s, const flow_task *task) {
  int64_t taken = 0;
  VEC_FOR_EACH(write, &task->writes) {
    const flow_value *value = *write;
    if (value->replaces && has_other_readers(s, value->replaces, task)) return -1;
    if (value->overwrites && has_other_readers(s, value->overwrites, task)) return -1;
    bool stays_in_parameter = value->overwrites && !value->overwrites->producer;
    if (!value->replaces && !stays_in_parameter) taken += value->bytes;
  }
  return taken;
}

/* The one reader of the task's one result, if it waits for nothing else. */
static flow_task *only_follower(const scheduler *s, const flow_task *task) {
  if (task->writes.count != 1 || task->writes.at[0]->readers.count != 1) return NULL;
  flow_task *reader = task->writes.at[0]->readers.at[0];
  return task->successors.at[0] == reader && s->waiting_for[reader->id] == 1 ? reader : NULL;
}

/* If running `task` and some of its followers frees about as much as it takes, the last of them. A
 * weight's gradient is large, but not once it has been scattered or applied. */
static flow_task *end_of_freeing_chain(scheduler *s, flow_task *task) {
  if (s->is_done[task->id] || s->waiting_for[task->id]) return NULL;
  int64_t growth = 0, allowance = 0;
  for (int length = 0; task && length < MAX_CHAIN; length++, task = only_follower(s, task)) {
    int64_t taken = taken_by(s, task);
    if (taken < 0 || hlo_op_is(task->instr->op, HLO_CONTROLS)) return NULL;
    consumption consumed = consumed_by(s, task);
    growth += taken - consumed.freed;
    /* A reduction takes little, and brings its operand's death nearer. */
    if (length == 0) allowance = consumed.read / 16;
    if (growth <= allowance) return task;
  }
  return NULL;
}

static bool can_wait(scheduler *s, const flow_task *task) {
  if ((task->kernel && kernel_is_product(task->kernel)) || hlo_op_is(task->instr->op, HLO_CONTROLS))
    return false;
  int64_t taken = 0;
  VEC_FOR_EACH(write, &task->writes) {
    if ((*write)->replaces) return true;
    taken += (*write)->bytes;
  }
  return taken > consumed_by(s, task).read;
}

static void note_last_reader(scheduler *s, const flow_value *value) {
  flow_task *replacer = s->replacer[value->id];
  if (s->readers_left[value->id] == 0 && replacer) VEC_PUSH(s->scratch, &s->candidates, replacer);
  if (s->readers_left[value->id] != 1) return;
  VEC_FOR_EACH(reader, &value->readers)
    if (!s->is_done[(*reader)->id]) VEC_PUSH(s->scratch, &s->candidates, *reader);
}

static void append(scheduler *s, flow_task *task) {
  VEC_PUSH(s->scratch, &s->order, task);
  s->is_done[task->id] = true;
  s->queries++;
  VEC_FOR_EACH(read, &task->reads) {
    if (s->counted_in[(*read)->id] == s->queries) continue;
    s->counted_in[(*read)->id] = s->queries;
    s->readers_left[(*read)->id]--;
    note_last_reader(s, *read);
  }
  for (int i = task->successors.count - 1; i >= 0; i--)
    if (--s->waiting_for[task->successors.at[i]->id] == 0)
      VEC_PUSH(s->scratch, &s->candidates, task->successors.at[i]);
}

static void append_chain(scheduler *s, flow_task *first, const flow_task *last) {
  for (flow_task *task = first, *follower; last && !s->is_done[last->id]; task = follower) {
    follower = only_follower(s, task);
    append(s, task);
  }
}

/* Tasks that free memory by themselves go ahead of chains, which take some first. */
static void run(scheduler *s, flow_task *task) {
  append(s, task);
  while (s->candidates.count || s->chains.count) {
    bool is_new = s->candidates.count;
    flow_task *first = is_new ? VEC_POP(&s->candidates) : VEC_POP(&s->chains);
    const flow_task *last = end_of_freeing_chain(s, first);
    if (is_new && last && last != first)
      VEC_PUSH(s->scratch, &s->chains, first);
    else
      append_chain(s, first, last);
  }
}

/* A task that could still read what `task` is about to overwrite, and so save a copy. */
static flow_task *ready_reader_of_old_value(const scheduler *s, const flow_task *task) {
  VEC_FOR_EACH(write, &task->writes) {
    const flow_value *old = (*write)->overwrites ? (*write)->overwrites : (*write)->replaces;
    if (!old) continue;
    VEC_FOR_EACH(reader, &old->readers)
      if (*reader != task && !s->is_done[(*reader)->id] && !s->waiting_for[(*reader)->id])
        return *reader;
  }
  return NULL;
}

/* Runs `goal` after whatever it still waits for, depth first. */
static void run_with_predecessors(scheduler *s, flow_task *goal) {
  s->path.count = 0;
  VEC_PUSH(s->scratch, &s->path, goal);
  while (s->path.count) {
    flow_task *task = VEC_LAST(&s->path);
    int *next = &s->next_predecessor[task->id];
    if (s->is_done[task->id]) {
      s->path.count--;
    } else if (*next < task->predecessors.count) {
      VEC_PUSH(s->scratch, &s->path, task->predecessors.at[(*next)++]);
    } else {
      flow_task *reader = ready_reader_of_old_value(s, task);
      run(s, reader ? reader : task);
    }
  }
}

void flow_schedule(dataflow *flow, arena *scratch) {
  int tasks = flow->tasks.count, values = flow->values.count;
  scheduler s = {scratch,
                 .is_done = ARENA_ARRAY(scratch, bool, tasks),
                 .waiting_for = ARENA_ARRAY(scratch, int, tasks),
                 .next_predecessor = ARENA_ARRAY(scratch, int, tasks),
                 .readers_left = ARENA_ARRAY(scratch, int, values),
                 .replacer = ARENA_ARRAY(scratch, flow_task *, values),
                 .counted_in = ARENA_ARRAY(scratch, int, values)};
  VEC_FOR_EACH(task, &flow->tasks) s.waiting_for[(*task)->id] = (*task)->predecessors.count;
  VEC_FOR_EACH(value, &flow->values) {
    s.readers_left[(*value)->id] = (*value)->readers.count;
    if ((*value)->replaces) s.replacer[(*value)->replaces->id] = (*value)->producer;
  }
  VEC_FOR_EACH(task, &flow->tasks)
    if (!can_wait(&s, *task)) run_with_predecessors(&s, *task);
  VEC_FOR_EACH(task, &flow->tasks) run_with_predecessors(&s, *task);
  flow->tasks = s.order;
}
