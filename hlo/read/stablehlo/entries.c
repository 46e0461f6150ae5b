/* Attributes and types. Each dialect numbers its own kinds, and a table gives their fields. */
#include "hlo/read/stablehlo/cursor.h"

/* Fields, in the order in which they are written:
 *
 *   a t   an attribute or a type            A T   a list of them      D   a list of pairs
 *   z     a signed number                   Z V   a list of signed or unsigned numbers
 *   o p   an optional attribute or number   v b   `value`, as a number or a byte
 *   s B   a string, or sized bytes          n     `value`, as wide as the type just read */
typedef struct {
  int code;
  mlir_kind kind;
  const char *fields;
  dtype type;
  const char *name;
} encoding;

static const encoding builtin_attributes[] = {
    {0, MLIR_ARRAY, "A"},    {1, MLIR_DICTIONARY, "D"},  {2, MLIR_STRING, "s"},
    {4, MLIR_SYMBOL, "a"},   {6, MLIR_TYPE, "t"},        {8, MLIR_SCALAR, "tn"},
    {9, MLIR_SCALAR, "tn"},  {10, MLIR_CALL_SITE, "aa"}, {11, MLIR_FILE_LINE, "av"},
    {12, MLIR_FUSED, "A"},   {13, MLIR_FUSED, "A"},      {14, MLIR_NAMED, "aa"},
    {18, MLIR_TENSOR, "tB"}, {22, MLIR_FILE_LINE, "aV"}, {-1},
};

static const encoding builtin_types[] = {
    {0, MLIR_INTEGER, "v"},           {3, MLIR_ELEMENT, "", DTYPE_BF16},
    {4, MLIR_ELEMENT, "", DTYPE_F16}, {5, MLIR_ELEMENT, "", DTYPE_F32},
    {6, MLIR_ELEMENT, "", DTYPE_F64}, {9, MLIR_COMPLEX, "t"},
    {13, MLIR_SHAPED, "Zt"},          {-1},
};

static const encoding vhlo_attributes[] = {
    {1, MLIR_ARRAY, "A"},
    {2, MLIR_BOOLEAN, "v"},
    {3, MLIR_ENUM, "v"},
    {4, MLIR_ENUM, "v"},
    {5, MLIR_ENUM, "v"},
    {6, MLIR_DICTIONARY, "D"},
    {7, MLIR_ENUM, "v"},
    {8, MLIR_SCALAR, "tn"},
    {9, MLIR_SCALAR, "tn"},
    {11, MLIR_ENUM, "v"},
    {12, MLIR_ENUM, "v"},
    {13, MLIR_ENUM, "v"},
    {14, MLIR_STRING, "s"},
    {15, MLIR_TENSOR, "tB"},
    {16, MLIR_ENUM, "v"},
    {17, MLIR_TYPE, "t"},
    {-1},
};

#define ELEMENT(code, type) {code, MLIR_ELEMENT, "", DTYPE_##type}
#define LACKING(code, name) {code, MLIR_OTHER, "", DTYPE_NONE, name}

/* clang-format off */
static const encoding vhlo_types[] = {
    ELEMENT(0, PRED), ELEMENT(2, BF16), ELEMENT(3, F16), ELEMENT(4, F32), ELEMENT(5, F64),
    ELEMENT(6, F8E4M3FN), ELEMENT(7, F8E5M2), ELEMENT(27, F8E4M3FNUZ), ELEMENT(28, F8E5M2FNUZ),
    ELEMENT(29, F8E4M3B11FNUZ), ELEMENT(35, F8E4M3), ELEMENT(36, F8E3M4),
    ELEMENT(31, S2), ELEMENT(10, S4), ELEMENT(11, S8), ELEMENT(12, S16), ELEMENT(13, S32),
    ELEMENT(14, S64), ELEMENT(9, S64),
    ELEMENT(32, U2), ELEMENT(15, U4), ELEMENT(16, U8), ELEMENT(17, U16), ELEMENT(18, U32),
    ELEMENT(19, U64),
    {1, MLIR_COMPLEX, "t"}, {20, MLIR_SHAPED, "Zt"}, {22, MLIR_TOKEN, ""}, {23, MLIR_TUPLE, "T"},
    {34, MLIR_TF32, ""},
    LACKING(21, "a tensor with dynamic shapes"), LACKING(25, "an unranked tensor"),
    LACKING(24, "quantized"), LACKING(30, "quantized"), LACKING(37, "f4e2m1fn"),
    LACKING(38, "f6e2m3fn"), LACKING(39, "f6e3m2fn"), LACKING(40, "f8e8m0fnu"),
    LACKING(41, "a buffer"), LACKING(42, "a future"), {-1},
};
/* clang-format on */

static const encoding sdy_attributes[] = {
    {0, SDY_MANUAL_AXES, "A"},
    {1, SDY_MESH_AXIS, "sz"},
    {2, SDY_MESH, "AZ"},
    {3, SDY_SUB_AXIS, "zz"},
    {4, SDY_AXIS, "so"},
    {5, SDY_DIMENSION, "Abp"},
    {6, SDY_SHARDING, "aAA"},
    {7, SDY_SHARDINGS, "A"},
    {15, SDY_SHARDING, "aAAA"},
    {16, SDY_SHARDINGS, "A"},
    {-1},
};

/* Shardy's ops see a token as this dialect's. */
static const encoding stablehlo_types[] = {{0, MLIR_TOKEN, ""}, {-1}};

static const encoding *encodings_of(const char *dialect, bool is_type) {
  if (!strcmp(dialect, "builtin")) return is_type ? builtin_types : builtin_attributes;
  if (!strcmp(dialect, "vhlo")) return is_type ? vhlo_types : vhlo_attributes;
  if (!strcmp(dialect, "stablehlo") && is_type) return stablehlo_types;
  return !strcmp(dialect, "sdy") && !is_type ? sdy_attributes : NULL;
}

static int64_t read_item(const mlir_tables *tables, mlir_cursor *c, char field) {
  int num_attributes = tables->file->attributes.count;
  switch (field) {
    case 'z':
    case 'Z': return cursor_signed(c);
    case 'V': return (int64_t)cursor_number(c);
    case 't':
    case 'T': return cursor_index(c, tables->file->types.count);
    case 'o':
    case 'p': {
      uint64_t flagged = cursor_number(c);
      if (!(flagged & 1)) return -1;
      return cursor_check_index(c, flagged >> 1, field == 'o' ? num_attributes : INT32_MAX);
    }
    default: return cursor_index(c, num_attributes);
  }
}

static hlo_ints read_list(const mlir_tables *tables, mlir_cursor *c, char field) {
  int count = cursor_count(c) * (field == 'D' ? 2 : 1);
  int64_t *items = ARENA_ARRAY(tables->arena, int64_t, count);
  for (int i = 0; i < count; i++) items[i] = read_item(tables, c, field);
  return (hlo_ints){count, items};
}

/* A scalar of a type that we lack is left unread. */
static void read_scalar(const mlir_file *file, mlir_cursor *c, mlir_entry *entry) {
  dtype type = *c->is_damaged ? DTYPE_NONE : mlir_element_type(file, entry->numbers[0]);
  if (!type || dtype_is(type, DTYPE_COMPLEX))
    entry->kind = MLIR_OTHER;
  else
    entry->value = dtype_bytes(type) == 1 ? (int64_t)cursor_byte(c) : cursor_signed(c);
}

static void read_bytes(const mlir_tables *tables, mlir_cursor *c, char field, mlir_entry *entry) {
  if (field == 'B') {
    mlir_cursor blob = cursor_take(c, cursor_number(c));
    entry->bytes = (const char *)blob.at;
    entry->size = blob.end - blob.at;
    return;
  }
  int index = cursor_index(c, tables->strings.count);
  if (*c->is_damaged) return;
  entry->bytes = tables->strings.at[index].chars;
  entry->size = tables->strings.at[index].size;
}

mlir_entry mlir_decode_entry(const mlir_tables *tables, mlir_cursor c, const char *dialect,
                             bool is_type) {
  const encoding *known = encodings_of(dialect, is_type);
  if (!known) return (mlir_entry){0};
  for (uint64_t code = cursor_number(&c); known->code >= 0 && (uint64_t)known->code != code;)
    known++;
  if (known->code < 0) return (mlir_entry){0};
  mlir_entry entry = {known->kind, known->name, known->type};
  int num_numbers = 0, num_lists = 0;
  for (const char *field = known->fields; *field; field++) {
    if (strchr("ATDZV", *field))
      entry.lists[num_lists++] = read_list(tables, &c, *field);
    else if (strchr("sB", *field))
      read_bytes(tables, &c, *field, &entry);
    else if (*field == 'n')
      read_scalar(tables->file, &c, &entry);
    else if (strchr("vb", *field))
      entry.value = *field == 'b' ? (int64_t)cursor_byte(&c) : (int64_t)cursor_number(&c);
    else
      entry.numbers[num_numbers++] = read_item(tables, &c, *field);
  }
  return entry;
}

const mlir_entry *mlir_attribute(const mlir_file *file, int64_t index) {
  static const mlir_entry none;
  return index < 0 ? &none : &file->attributes.at[index];
}

const char *mlir_string(const mlir_file *file, int64_t attribute) {
  const mlir_entry *entry = mlir_attribute(file, attribute);
  if (entry->kind == MLIR_SYMBOL) entry = mlir_attribute(file, entry->numbers[0]);
  return entry->kind == MLIR_STRING ? entry->bytes : "";
}

int mlir_look_up(const mlir_file *file, int64_t dictionary, const char *key) {
  const mlir_entry *entry = mlir_attribute(file, dictionary);
  for (int i = 0; entry->kind == MLIR_DICTIONARY && i < entry->lists[0].count; i += 2)
    if (!strcmp(mlir_string(file, entry->lists[0].at[i]), key))
      return (int)entry->lists[0].at[i + 1];
  return -1;
}

static dtype integer_type(int64_t bits, bool is_unsigned) {
  for (dtype type = DTYPE_S8; type < DTYPE_LIMIT && bits > 1; type++)
    if (dtype_from_number(type) && dtype_bits(type) == bits &&
        dtype_is(type, is_unsigned ? DTYPE_UNSIGNED : DTYPE_SIGNED))
      return type;
  return bits == 1 ? DTYPE_PRED : DTYPE_NONE;
}

dtype mlir_element_type(const mlir_file *file, int64_t type) {
  const mlir_entry *entry = &file->types.at[type];
  if (entry->kind == MLIR_INTEGER) return integer_type(entry->value / 4, entry->value % 4 == 2);
  if (entry->kind != MLIR_COMPLEX) return entry->type;
  dtype part = file->types.at[entry->numbers[0]].type;
  return part == DTYPE_F32 || part == DTYPE_F64 ? hlo_complex_of(part) : DTYPE_NONE;
}
