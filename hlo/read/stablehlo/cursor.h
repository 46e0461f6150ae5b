/* Reading the numbers of MLIR bytecode. A read past the end gives 0 and marks the file as damaged,
 * so the decoder needs to look only now and then. */
#pragma once

#include "hlo/read/stablehlo/bytecode.h"

typedef struct {
  const uint8_t *at, *end;
  bool *is_damaged;
} mlir_cursor;

static inline bool cursor_require(mlir_cursor *c, bool holds) {
  if (!holds) {
    *c->is_damaged = true;
    c->at = c->end;
  }
  return holds;
}

/* The next `size` bytes, as a cursor of their own. */
static inline mlir_cursor cursor_take(mlir_cursor *c, uint64_t size) {
  if (!cursor_require(c, size <= (uint64_t)(c->end - c->at))) return *c;
  c->at += size;
  return (mlir_cursor){c->at - size, c->at, c->is_damaged};
}

static inline unsigned cursor_byte(mlir_cursor *c) {
  return cursor_require(c, c->at < c->end) ? *c->at++ : 0;
}

/* The first byte's trailing zeros say how many more follow. */
static inline uint64_t cursor_number(mlir_cursor *c) {
  uint64_t first = cursor_byte(c), rest = 0;
  int more = first ? __builtin_ctz((unsigned)first) : 8;
  for (int i = 0; i < more; i++) rest |= (uint64_t)cursor_byte(c) << 8 * i;
  return first ? (rest << 8 | first) >> (more + 1) : rest;
}

static inline int64_t cursor_signed(mlir_cursor *c) {
  uint64_t zigzag = cursor_number(c);
  return (int64_t)(zigzag >> 1 ^ -(zigzag & 1));
}

/* Of things that take at least a byte each. */
static inline int cursor_check_count(mlir_cursor *c, uint64_t count) {
  return cursor_require(c, count <= (uint64_t)(c->end - c->at) && count < INT32_MAX / 2)
             ? (int)count
             : 0;
}

static inline int cursor_count(mlir_cursor *c) { return cursor_check_count(c, cursor_number(c)); }

static inline int cursor_check_index(mlir_cursor *c, uint64_t index, int limit) {
  return cursor_require(c, index < (uint64_t)limit) ? (int)index : 0;
}

static inline int cursor_index(mlir_cursor *c, int limit) {
  return cursor_check_index(c, cursor_number(c), limit);
}

typedef struct {
  const char *chars;
  size_t size;
} mlir_text;

typedef struct {
  arena *arena;
  mlir_file *file;
  VEC(mlir_text) strings;
} mlir_tables;

/* Decodes one of the file's entries (entries.c). The types must come first. */
mlir_entry mlir_decode_entry(const mlir_tables *tables, mlir_cursor c, const char *dialect,
                             bool is_type);
