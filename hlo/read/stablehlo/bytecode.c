/* The container: a magic, a version and a producer, then sections. All but one are tables, and that
 * one holds the ops. */
#include "hlo/read/stablehlo/cursor.h"

enum { BYTECODE_VERSION = 6, MAX_REGION_DEPTH = 100 };
enum { STRINGS, DIALECTS, ENTRY_DATA, ENTRY_SIZES, OPS, PROPERTIES = 8, NUM_SECTIONS };
enum { SECTION_IS_ALIGNED = 0x80 };

enum {
  HAS_DICTIONARY = 0x01,
  HAS_RESULTS = 0x02,
  HAS_OPERANDS = 0x04,
  HAS_SUCCESSORS = 0x08,
  HAS_REGIONS = 0x10,
  HAS_USE_ORDERS = 0x20,
  HAS_PROPERTIES = 0x40,
};

typedef struct {
  mlir_tables tables;
  const uint8_t *start;
  bool is_damaged;
  VEC(const char *) dialects, op_names;
  VEC(mlir_cursor) properties;
  int_vec scope; /* The values that ops can name, which they count from `scope_start`. */
  int scope_start;
  int64_t most_values; /* That the file could have room for. */
} decoder;

bool mlir_has_magic(const char *bytes, size_t size) {
  return size >= 4 && memcmp(bytes, "ML\xefR", 4) == 0;
}

static mlir_cursor take_section(const decoder *d, mlir_cursor *c, unsigned *id) {
  *id = cursor_byte(c);
  uint64_t size = cursor_number(c), alignment = *id & SECTION_IS_ALIGNED ? cursor_number(c) : 1;
  *id &= ~SECTION_IS_ALIGNED;
  if (cursor_require(c, alignment)) cursor_take(c, -(uint64_t)(c->at - d->start) % alignment);
  return cursor_take(c, size);
}

/* The sizes come in reverse order, and count each string's NUL. */
static void read_strings(decoder *d, mlir_cursor c) {
  int count = cursor_count(&c);
  mlir_text *strings = d->tables.strings.at = ARENA_ARRAY(d->tables.arena, mlir_text, count);
  for (int i = count - 1; i >= 0; i--) strings[i].size = cursor_number(&c) - 1;
  for (int i = 0; i < count; i++) {
    strings[i].chars = (const char *)cursor_take(&c, strings[i].size).at;
    cursor_require(&c, cursor_byte(&c) == '\0');
  }
  d->tables.strings.count = d->is_damaged ? 0 : count;
}

/* Its number comes with a flag. */
static const char *read_name(decoder *d, mlir_cursor *c, bool *flag) {
  uint64_t flagged = cursor_number(c);
  int index = cursor_check_index(c, flagged >> 1, d->tables.strings.count);
  *flag = flagged & 1;
  return d->is_damaged ? "" : d->tables.strings.at[index].chars;
}

static const char *read_dialect(decoder *d, mlir_cursor *c) {
  int index = cursor_index(c, d->dialects.count);
  return d->is_damaged ? "" : d->dialects.at[index];
}

static void read_dialects(decoder *d, mlir_cursor c) {
  arena *a = d->tables.arena;
  bool flag;
  for (int left = cursor_count(&c); left > 0; left--) {
    VEC_PUSH(a, &d->dialects, read_name(d, &c, &flag));
    if (flag) take_section(d, &c, &(unsigned){0}); /* Its version. */
  }
  cursor_number(&c);
  while (c.at < c.end) {
    const char *dialect = read_dialect(d, &c);
    for (int left = cursor_count(&c); left > 0; left--)
      VEC_PUSH(a, &d->op_names, arena_printf(a, "%.20s.%.80s", dialect, read_name(d, &c, &flag)));
  }
}

typedef struct {
  mlir_cursor bytes;
  const char *dialect; /* Empty if the entry is in text, which we do not read. */
} encoded_entry;

static void read_entries(decoder *d, mlir_cursor sizes, mlir_cursor data) {
  arena *a = d->tables.arena;
  mlir_file *file = d->tables.file;
  int num_attributes = cursor_count(&sizes), num_types = cursor_count(&sizes);
  VEC(encoded_entry) all = {0};
  while (sizes.at < sizes.end) {
    const char *dialect = read_dialect(d, &sizes);
    for (int left = cursor_count(&sizes); left > 0; left--) {
      uint64_t flagged = cursor_number(&sizes);
      VEC_PUSH(a, &all,
               (encoded_entry){cursor_take(&data, flagged >> 1), flagged & 1 ? dialect : ""});
    }
  }
  if (!cursor_require(&sizes, all.count == num_attributes + num_types) || d->is_damaged) return;
  file->attributes.at = ARENA_ARRAY(a, mlir_entry, file->attributes.count = num_attributes);
  file->types.at = ARENA_ARRAY(a, mlir_entry, file->types.count = num_types);
  for (int i = all.count - 1; i >= 0; i--) {
    bool is_type = i >= num_attributes;
    *(is_type ? &file->types.at[i - num_attributes] : &file->attributes.at[i]) =
        mlir_decode_entry(&d->tables, all.at[i].bytes, all.at[i].dialect, is_type);
  }
}

/* Only the module's are optional, and so come with a flag. */
static hlo_ints read_properties(decoder *d, mlir_cursor *c, const char *op_name) {
  int index = cursor_index(c, d->properties.count);
  if (d->is_damaged) return (hlo_ints){0};
  bool are_flagged = !strcmp(op_name, "builtin.module");
  VEC(int64_t) attributes = {0};
  for (mlir_cursor own = d->properties.at[index]; own.at < own.end && attributes.count < 32;) {
    uint64_t number = cursor_number(&own);
    bool is_known = number >> are_flagged < (uint64_t)d->tables.file->attributes.count;
    VEC_PUSH(d->tables.arena, &attributes,
             is_known && (!are_flagged || number & 1) ? (int64_t)(number >> are_flagged) : -1);
  }
  return (hlo_ints){attributes.count, attributes.at};
}

static void skip_use_orders(mlir_cursor *c, int num_values) {
  for (int left = num_values > 1 ? cursor_count(c) : 1; left > 0; left--) {
    if (num_values > 1) cursor_number(c);
    for (int count = cursor_check_count(c, cursor_number(c) >> 1); count > 0; count--)
      cursor_number(c);
  }
}

typedef struct {
  mlir_region *region;
  int next_value, end_value, depth;
  map captured;
} region_reading;

static void define_value(decoder *d, mlir_cursor *c, region_reading *r, mlir_value value) {
  if (cursor_require(c, r->next_value < r->end_value))
    d->tables.file->values.at[r->next_value++] = value;
}

/* A use must come after its definition, as it does in any region that StableHLO has. */
static void use_value(decoder *d, mlir_cursor *c, region_reading *r, int value) {
  if (!cursor_require(c, d->tables.file->values.at[value].type >= 0)) return;
  if (value >= r->region->first_value) return;
  void **seen = map_slot(d->tables.arena, &r->captured, &value, sizeof value);
  if (!*seen) VEC_PUSH(d->tables.arena, &r->region->captures, value);
  *seen = r;
}

static void read_region(decoder *d, mlir_cursor *c, mlir_region *region, int depth);

static void read_regions(decoder *d, mlir_cursor *c, region_reading *r, mlir_op *op) {
  uint64_t flagged = cursor_number(c);
  bool is_isolated = flagged & 1;
  int count = cursor_check_count(c, flagged >> 1), outer_start = d->scope_start;
  mlir_cursor own = is_isolated ? take_section(d, c, &(unsigned){0}) : *c;
  if (is_isolated) d->scope_start = d->scope.count;
  op->regions.at = ARENA_ARRAY(d->tables.arena, mlir_region, op->regions.count = count);
  VEC_FOR_EACH(region, &op->regions) {
    read_region(d, is_isolated ? &own : c, region, r->depth + 1);
    VEC_FOR_EACH(captured, &region->captures) use_value(d, c, r, *captured);
  }
  d->scope_start = outer_start;
}

static void read_op(decoder *d, mlir_cursor *c, region_reading *r) {
  arena *a = d->tables.arena;
  const mlir_file *file = d->tables.file;
  int name = cursor_index(c, d->op_names.count);
  unsigned mask = cursor_byte(c);
  if (!cursor_require(c, !d->is_damaged && !(mask & HAS_SUCCESSORS))) return;
  mlir_op *op = ARENA_NEW(a, mlir_op);
  *op = (mlir_op){d->op_names.at[name], cursor_index(c, file->attributes.count), -1};
  if (mask & HAS_DICTIONARY) op->dictionary = cursor_index(c, file->attributes.count);
  if (mask & HAS_PROPERTIES) op->properties = read_properties(d, c, op->name);
  int_vec types = {0};
  for (int left = mask & HAS_RESULTS ? cursor_count(c) : 0; left > 0; left--)
    VEC_PUSH(a, &types, cursor_index(c, file->types.count));
  for (int left = mask & HAS_OPERANDS ? cursor_count(c) : 0; left > 0; left--) {
    int index = cursor_index(c, d->scope.count - d->scope_start);
    if (d->is_damaged) return;
    VEC_PUSH(a, &op->operands, d->scope.at[d->scope_start + index]);
    use_value(d, c, r, VEC_LAST(&op->operands));
  }
  if (mask & HAS_USE_ORDERS) skip_use_orders(c, types.count);
  if (mask & HAS_REGIONS) read_regions(d, c, r, op);
  op->first_result = r->next_value;
  op->num_results = types.count;
  VEC_FOR_EACH(type, &types) define_value(d, c, r, (mlir_value){*type, -1, op});
  VEC_PUSH(a, &r->region->ops, op);
}

static void read_block(decoder *d, mlir_cursor *c, region_reading *r) {
  const mlir_file *file = d->tables.file;
  uint64_t flagged = cursor_number(c);
  int num_ops = cursor_check_count(c, flagged >> 1);
  int count = r->region->num_arguments = flagged & 1 ? cursor_count(c) : 0;
  for (int i = 0; i < count; i++) {
    uint64_t type = cursor_number(c);
    mlir_value argument = {cursor_check_index(c, type >> 1, file->types.count), -1};
    if (type & 1) argument.location = cursor_index(c, file->attributes.count);
    define_value(d, c, r, argument);
  }
  if (flagged & 1 && cursor_byte(c)) skip_use_orders(c, count);
  for (int i = 0; i < num_ops && !d->is_damaged; i++) read_op(d, c, r);
}

static void read_region(decoder *d, mlir_cursor *c, mlir_region *region, int depth) {
  mlir_file *file = d->tables.file;
  uint64_t num_blocks = cursor_number(c);
  region->first_value = file->values.count;
  if (!cursor_require(c, num_blocks <= 1 && depth <= MAX_REGION_DEPTH) || !num_blocks) return;
  int num_values = cursor_count(c), outer_count = d->scope.count;
  if (!cursor_require(c, file->values.count + num_values <= d->most_values)) return;
  for (int i = 0; i < num_values; i++) {
    VEC_PUSH(d->tables.arena, &d->scope, file->values.count);
    VEC_PUSH(d->tables.arena, &file->values, (mlir_value){-1, -1});
  }
  read_block(d, c, &(region_reading){region, region->first_value, file->values.count, depth});
  d->scope.count = outer_count;
}

meshc_error *mlir_decode(arena *a, file_place place, const char *bytes, size_t size,
                         mlir_file *out) {
  *out = (mlir_file){0};
  decoder d = {{a, out}, (const uint8_t *)bytes, .most_values = (int64_t)size};
  mlir_cursor c = {d.start + 4, d.start + size, &d.is_damaged}, sections[NUM_SECTIONS];
  uint64_t version = cursor_number(&c);
  const char *producer = (const char *)c.at;
  cursor_take(&c, strnlen(producer, c.end - c.at) + 1);
  if (!d.is_damaged) out->producer = producer;
  if (version != BYTECODE_VERSION && !d.is_damaged)
    return error_at(MESHC_UNSUPPORTED, place,
                    "this is version %llu of MLIR bytecode, and meshc reads version %d",
                    (unsigned long long)version, BYTECODE_VERSION);
  for (int i = 0; i < NUM_SECTIONS; i++) sections[i] = (mlir_cursor){c.end, c.end, c.is_damaged};
  while (c.at < c.end) {
    unsigned id;
    mlir_cursor section = take_section(&d, &c, &id);
    if (id < NUM_SECTIONS) sections[id] = section;
  }
  read_strings(&d, sections[STRINGS]);
  read_dialects(&d, sections[DIALECTS]);
  read_entries(&d, sections[ENTRY_SIZES], sections[ENTRY_DATA]);
  c = sections[PROPERTIES];
  for (int left = cursor_count(&c); left > 0; left--)
    VEC_PUSH(a, &d.properties, cursor_take(&c, cursor_number(&c)));
  mlir_region top = {0};
  read_block(&d, &sections[OPS], &(region_reading){&top});
  if (d.is_damaged || top.ops.count != 1 || top.ops.at[0]->regions.count != 1)
    return error_at(MESHC_INVALID_INPUT, place, "this MLIR bytecode is damaged or cut off");
  out->module = top.ops.at[0];
  return NULL;
}
