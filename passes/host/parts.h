/* Which values are only read and written in parts that a transfer can address: runs of elements
 * whose places are known when the plan is made. */
#pragma once

#include "hlo/ir.h"

/* In place of a number of bytes: some user needs all of the value on the device at once. */
#define HOST_NEEDED_WHOLE INT64_MAX

/* An element of a loop's state. */
typedef struct {
  int64_t read_in_trip, read_after; /* Bytes. */
  bool is_stored_after;
} host_element;

typedef struct {
  hlo_instr *loop;        /* Whose body the sequence is, or NULL. */
  int64_t *bytes_read;    /* By id: what the users would load, were the value on the host. */
  host_element *elements; /* Of `loop`. */
} host_sequence;

/* By computation id. `sequences` are those that run, callees first. */
const host_sequence *host_find_uses(const hlo_module *module, const hlo_computation_vec *sequences,
                                    arena *scratch);

/* What `instr` would load of its first operand, and a loop of an element's initial value. */
int64_t host_bytes_read_by(const host_sequence *own, const hlo_instr *instr);
int64_t host_bytes_read_by_loop(const host_sequence *all, const hlo_instr *loop, int index);

/* Whether a slice, a dynamic slice or a dynamic update in the body of `loop`, which may be NULL,
 * works on such a run. */
bool host_part_of(const hlo_instr *loop, const hlo_instr *instr, hlo_host_part *out);

/* Whether the body passes the element on, having at most updated parts of it. */
bool host_updates_in_parts(const hlo_instr *loop, int index);

/* Whether the trips overwrite all of the element, a part each, and never read it. */
bool host_fills_in_parts(const host_sequence *body, int index);
