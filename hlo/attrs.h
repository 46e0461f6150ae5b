/* The attribute table of attrs.def, from which text is read and printed and attributes are copied.
 */
#pragma once

#include "hlo/op.h"

/* How an attribute is written, and with that the type of its field. */
typedef enum {
  HLO_SYNTAX_INT,     /* 3 */
  HLO_SYNTAX_FLOAT,   /* 0.001 */
  HLO_SYNTAX_LABELS,  /* b01f_01io->b01f */
  HLO_SYNTAX_ENUM,    /* One of its spellings. */
  HLO_SYNTAX_CALLEE,  /* A computation's name. */
  HLO_SYNTAX_INTS,    /* {0,2} */
  HLO_SYNTAX_RANGES,  /* {[0:8], [1:7:2]} */
  HLO_SYNTAX_PADDING, /* 0_0x1_2_1 */

  HLO_SYNTAX_PAIRS,          /* {{0,1},{1,0}} */
  HLO_SYNTAX_GENERATOR,      /* {"algorithm":2,"whole_dims":[8,16]} */
  HLO_SYNTAX_TRANSFORM,      /* {"dimension":1,"inverse":false} */
  HLO_SYNTAX_FIRST_OPTIONAL, /* Those from here on may be left out. */
  HLO_SYNTAX_SOME_INTS = HLO_SYNTAX_FIRST_OPTIONAL,
  HLO_SYNTAX_SOME_INT,   /* Left out if it is 0. */
  HLO_SYNTAX_FLAG,       /* As an enum, but left out if it is 0. */
  HLO_SYNTAX_TRUE,       /* Always written as true, and has no field. */
  HLO_SYNTAX_BRANCHES,   /* {first, second} */
  HLO_SYNTAX_GROUPS,     /* [2,4]<=[4,2]T(1,0) or {{0,1},{2,3}} */
  HLO_SYNTAX_MANUAL,     /* A sharding. Frontends use attributes of their own instead. */
  HLO_SYNTAX_WINDOW,     /* {size=1x3 stride=1x2 pad=0_0x1_1} */
  HLO_SYNTAX_ORDER,      /* TOTALORDER */
  HLO_SYNTAX_PRECISION,  /* {highest,highest} */
  HLO_SYNTAX_TRIP_COUNT, /* {"known_trip_count":{"n":"8"}} */
} hlo_attr_syntax;

enum { HLO_MAX_SPELLINGS = HLO_NUM_DOT_ALGORITHMS };

typedef struct {
  hlo_op op;
  const char *name;
  hlo_attr_syntax syntax;
  size_t offset; /* In hlo_attrs. */
  const char *spellings[HLO_MAX_SPELLINGS + 1];
} hlo_attr_info;

typedef struct {
  const hlo_attr_info *at;
  int count;
} hlo_attr_infos;

hlo_attr_infos hlo_attrs_of(hlo_op op);

static inline void *hlo_attr_field(const hlo_attrs *attrs, const hlo_attr_info *info) {
  return (char *)attrs + info->offset;
}

/* The value of an enum that is so spelled, in either case, or -1. */
int hlo_attr_spelled(const hlo_attr_info *info, const char *spelling);

/* Moves the lists that `attrs` points to into `a`. */
void hlo_copy_attr_lists(arena *a, hlo_op op, hlo_attrs *attrs);
