/* Moves, loads, stores and atomics. Every access must be aligned to its whole size and lie within
 * one allocation of the state space that it names. */
#include <inttypes.h>
#include <string.h>

#include "tests/gpusim/ptx/instr.h"

/* mov packs several sources, or unpacks into several destinations, lowest part first. */
static void run_mov(ptx_warp *warp, const ptx_instr *in, ptx_mask mask) {
  int source_bits = in->type->bits / in->num_src, part_bits = in->type->bits / in->num_dst;
  ptx_row whole = {0};
  for (int k = 0; k < in->num_src; k++) {
    const uint64_t *source = ptx_read(warp, in->src[k]);
    for (int i = 0; i < PTX_LANES; i++)
      whole[i] |= ptx_low_bits(source[i], source_bits) << k * source_bits;
  }
  for (int k = 0; k < in->num_dst; k++) {
    for (int i = 0; k && i < PTX_LANES; i++) whole[i] >>= part_bits;
    ptx_write(warp, in->dst[k], whole, mask);
  }
}

static uint64_t window_of(const ptx_instr *in) {
  return PTX_WINDOW(PTX_HAS(in, shared)  ? PTX_SHARED
                    : PTX_HAS(in, local) ? PTX_LOCAL
                    : PTX_HAS(in, param) ? PTX_PARAM
                    : PTX_HAS(in, const) ? PTX_TABLES
                                         : PTX_GLOBAL);
}

static void run_cvta(ptx_warp *warp, const ptx_instr *in, ptx_mask mask) {
  const uint64_t *source = ptx_read(warp, in->src[0]);
  uint64_t shift = PTX_HAS(in, to) ? -window_of(in) : window_of(in);
  ptx_row out;
  for (int i = 0; i < PTX_LANES; i++) out[i] = source[i] + shift;
  ptx_write(warp, in->dst[0], out, mask);
}

static ptx_region find_region(const ptx_warp *warp, uint64_t address, unsigned lane) {
  const ptx_launch *launch = warp->launch;
  const ptx_kernel *kernel = launch->kernel;
  uint64_t index = address / PTX_WINDOW(1), base = PTX_WINDOW(index);
  switch (index) {
    case PTX_SHARED:
      if (address - base < PTX_DYNAMIC_SHARED_OFFSET)
        return (ptx_region){base, kernel->shared_bytes, warp->shared, .writable = true};
      return (ptx_region){base + PTX_DYNAMIC_SHARED_OFFSET, launch->dynamic_shared_bytes,
                          warp->shared + kernel->shared_bytes, .writable = true};
    case PTX_LOCAL:
      return (ptx_region){base, kernel->local_bytes,
                          warp->local + (size_t)lane * kernel->local_bytes, .writable = true};
    case PTX_PARAM: return (ptx_region){base, kernel->param_bytes, launch->params};
    case PTX_TABLES: return (ptx_region){base, launch->module->table_bytes, launch->module->tables};
    default: return launch->find_global(launch->memory, address);
  }
}

/* One instruction's accesses. Neighbouring lanes mostly share a region, so the last one is kept. */
typedef struct {
  const ptx_warp *warp;
  const ptx_instr *in;
  const uint64_t *addresses;
  uint64_t window;
  unsigned element_bytes, bytes;
  bool writes;
  ptx_region region;
} access;

static access begin_access(const ptx_warp *warp, const ptx_instr *in, int elements, bool writes) {
  if (elements != (PTX_HAS(in, v4) ? 4 : PTX_HAS(in, v2) ? 2 : 1))
    ptx_fault(warp, in, "the operand does not match the vector width");
  unsigned size = ptx_type_bytes(in->type);
  return (access){warp,  in, ptx_read(warp, in->address), window_of(in), size, size * elements,
                  writes};
}

static bool holds(const ptx_region *region, uint64_t address, unsigned bytes) {
  return region->bytes && region->size >= bytes && address - region->base <= region->size - bytes;
}

static _Noreturn void refuse(const access *a, unsigned lane, const char *why) {
  ptx_fault(a->warp, a->in, "thread %" PRIu64 ": %u-byte %s at 0x%" PRIx64 " is %s",
            a->warp->registers[PTX_ROW_TID][lane], a->bytes, a->writes ? "write" : "read",
            a->addresses[lane] + a->in->offset, why);
}

static uint8_t *locate(access *a, unsigned lane) {
  uint64_t address = a->addresses[lane] + a->in->offset;
  if (a->window) address = a->window + (uint32_t)address; /* These spaces have 32-bit addresses. */
  if (address & (a->bytes - 1)) refuse(a, lane, "misaligned");
  if (!holds(&a->region, address, a->bytes) || a->region.base == PTX_WINDOW(PTX_LOCAL)) {
    a->region = find_region(a->warp, address, lane);
    uint64_t space = address / PTX_WINDOW(1);
    if (!holds(&a->region, address, a->bytes)) refuse(a, lane, "out of bounds");
    if (PTX_HAS(a->in, global) && space != PTX_GLOBAL && space != PTX_TABLES)
      refuse(a, lane, "not in global memory");
    if (a->writes && !a->region.writable) refuse(a, lane, "in read-only memory");
  }
  return a->region.bytes + (address - a->region.base);
}

static uint64_t flip_of(const access *a) { return a->region.flip * UINT64_C(0x0101010101010101); }

/* With a constant size each copy is one move. */
static void copy_element(void *to, const void *from, unsigned bytes) {
  switch (bytes) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    default: memcpy(to, from, 8);
  }
}

static uint64_t load(const access *a, const uint8_t *at) {
  uint64_t value = 0;
  copy_element(&value, at, a->element_bytes);
  return ptx_extend(value ^ flip_of(a), 8 * (int)a->element_bytes, a->in->type->kind == PTX_SIGNED);
}

static void store(const access *a, uint8_t *at, uint64_t value) {
  value ^= flip_of(a);
  copy_element(at, &value, a->element_bytes);
}

static void run_ld(ptx_warp *warp, const ptx_instr *in, ptx_mask mask) {
  access a = begin_access(warp, in, in->num_dst, false);
  PTX_FOR_LANES(lane, mask) {
    const uint8_t *at = locate(&a, lane);
    for (int k = 0; k < in->num_dst; k++, at += a.element_bytes)
      warp->registers[in->dst[k]][lane] = load(&a, at);
  }
}

static void run_st(ptx_warp *warp, const ptx_instr *in, ptx_mask mask) {
  access a = begin_access(warp, in, in->num_src, true);
  PTX_FOR_LANES(lane, mask) {
    uint8_t *at = locate(&a, lane);
    for (int k = 0; k < in->num_src; k++, at += a.element_bytes)
      store(&a, at, ptx_read(warp, in->src[k])[lane]);
  }
}

static uint64_t add_floats(const ptx_type *type, uint64_t a, uint64_t b) {
  uint64_t sums = 0;
  for (int shift = 0; shift < type->bits * type->count; shift += type->bits) {
    double sum = ptx_float_value(a >> shift, type) + ptx_float_value(b >> shift, type);
    sums |= ptx_float_bits(sum, type, PTX_NEAREST) << shift;
  }
  return sums;
}

static uint64_t updated(const ptx_instr *in, uint64_t old, uint64_t b, uint64_t c) {
  if (in->type->kind == PTX_FLOAT) return add_floats(in->type, old, b);
  bool is_signed = in->type->kind == PTX_SIGNED;
  b = ptx_extend(b, in->type->bits, is_signed);
  if (PTX_HAS(in, add)) return old + b;
  if (PTX_HAS(in, and)) return old & b;
  if (PTX_HAS(in, or)) return old | b;
  if (PTX_HAS(in, xor)) return old ^ b;
  if (PTX_HAS(in, exch)) return b;
  if (PTX_HAS(in, cas)) return old == b ? c : old;
  bool is_less = is_signed ? (int64_t)old < (int64_t)b : old < b;
  return is_less == PTX_HAS(in, min) ? old : b;
}

/* red has no destination, which leaves dst[0] as the sink. */
static void run_atom(ptx_warp *warp, const ptx_instr *in, ptx_mask mask) {
  access a = begin_access(warp, in, 1, true);
  const uint64_t *b = ptx_read(warp, in->src[0]), *c = ptx_read(warp, in->src[1]);
  PTX_FOR_LANES(lane, mask) {
    uint8_t *at = locate(&a, lane);
    uint64_t old = load(&a, at);
    store(&a, at, updated(in, old, b[lane], c[lane]));
    warp->registers[in->dst[0]][lane] = old;
  }
}

/* One thread runs at a time, so every ordering and scope holds by itself. */
#define ORDERED " global shared relaxed acquire release acq_rel cta gpu sys"

const ptx_op ptx_memory_ops[] = {
    {"mov", PTX_DATA | PTX_PRED, "DS", "", run_mov},
    {"ld", PTX_DATA, "Da", ORDERED " local const param nc volatile v2 v4 ", run_ld},
    {"st", PTX_DATA, "aS", ORDERED " local volatile v2 v4 ", run_st},
    {"cvta", PTX_UNSIGNED, "ds", " to global shared local const param ", run_cvta},
    {"atom", PTX_BITS, "das?s", ORDERED " and or xor exch cas ", run_atom},
    {"atom", PTX_INTEGER, "das", ORDERED " add min max ", run_atom},
    {"atom", PTX_FLOAT, "das", ORDERED " add noftz ", run_atom},
    {"red", PTX_BITS | PTX_INTEGER, "as", ORDERED " and or xor add min max ", run_atom},
    {"red", PTX_FLOAT, "as", ORDERED " add noftz ", run_atom},
    {0},
};
