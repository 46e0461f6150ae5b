/* CPU matmuls. A task computes one block of one result matrix. For each stretch of the sum it packs
 * what needs packing into scratch, which absorbs strides and narrow types, and then calls a
 * microkernel for each tile. With few rows nothing would be reused enough, so the right operand is
 * read where it lies. A convolution is a matmul whose packing gathers its windows. */
#include "base/integers.h"
#include "codegen/convert.h"
#include "codegen/cpu/frame.h"
#include "codegen/cpu/microkernel.h"
#include "codegen/cpu/sweep.h"
#include "codegen/dot.h"

enum {
  /* A packed block of the right operand takes half of a small second-level cache. */
  BLOCK_DEPTH = 256,
  BLOCK_ROW_BYTES = 1024,
  BLOCK_ROWS = 512,
  SLAB_ROWS = 96, /* Of the left operand, packed just before they are used. */
  /* Smaller blocks pack more often, but give more cores something to do. */
  WANTED_TASKS = 6,
  SMALLEST_BLOCK_DIVISOR = 4,
  PACKED_LINES = 4, /* Of the source, at a time. */
  FEW_ROWS = 16,
  /* Unpacked, each row of the right operand is a stream for the prefetcher to follow. */
  STREAMED_DEPTH = 16,
  STREAMED_ROW_BYTES = 4096,
  CACHED_BYTES = 128 * 1024, /* An operand this small is likely to be in the cache already. */
  MAX_PREFETCHES = 32,       /* More at once would only stall. */
  /* A short last tile, after this many whole ones, does not repay the time to compile it well. */
  RARE_TILE_RATIO = 16,
  TASK_MULTIPLY_ADDS = 1 << 18,
};

typedef enum {
  IN_PLACE,
  PACKED_PANELS, /* [tile][depth][the tile's rows or columns] */
  PACKED_ROWS,   /* [row][depth] */
} placement;

/* An operand, and how the task goes through its free dimension. */
typedef struct {
  dot_operand layout;
  const array *source;
  int tile;
  int64_t block;
  placement placement;
  array packed;
  affine base, chunk; /* Of this matrix, and which block of it. */
} side;

typedef struct {
  builder *b;
  side lhs, rhs;
  int64_t depth, block_depth;
  bool is_convolution, uses_inner_products, is_rhs_cached, accumulates;
  dtype sum_type, result_type;
  int lanes;
  const array *result;
  array sums; /* The block in scratch, if the result is too narrow to add to, or holds a total. */
  int64_t slab_rows, result_row_stride;
  affine result_base, depth_chunk;
} matmul;

/* The size, a multiple of `unit`, of the fewest equal blocks of about `limit` at most. */
static int64_t balanced_block(int64_t size, int64_t limit, int64_t unit) {
  return round_up(ceil_div(size, ceil_div(size, limit)), unit);
}

static void choose_tiles(matmul *m) {
  const dot_operand *lhs = &m->lhs.layout, *rhs = &m->rhs.layout;
  bool has_few_rows = lhs->size <= FEW_ROWS && !m->is_convolution;
  m->uses_inner_products = lhs->summed_stride == 1 && rhs->summed_stride == 1 &&
                           m->depth >= m->lanes && (has_few_rows || rhs->size < m->lanes);
  m->lhs.tile =
      (int)balanced_block(lhs->size, m->uses_inner_products ? 3 : MICROKERNEL_MAX_ROWS, 1);
  if (m->uses_inner_products) {
    m->rhs.tile = m->lhs.tile == 3 ? 3 : 4;
    m->block_depth = m->depth;
    return;
  }
  m->rhs.tile = m->lanes * microkernel_vectors(m->b, m->lhs.tile);
  bool is_streamed = has_few_rows && rhs->free_stride == 1;
  m->block_depth =
      balanced_block(m->depth, is_streamed && !m->is_rhs_cached ? STREAMED_DEPTH : BLOCK_DEPTH,
                     max64(m->lanes, PACKED_LINES));
  if (!is_streamed) m->rhs.placement = PACKED_PANELS;
  if (lhs->summed_stride != 1 && !m->is_convolution)
    m->lhs.placement = PACKED_PANELS;
  else if (lhs->type != m->sum_type || m->is_convolution)
    m->lhs.placement = PACKED_ROWS;
}

static int64_t count_blocks(const side *s) { return ceil_div(s->layout.size, s->block); }

static void choose_blocks(matmul *m, int64_t batch) {
  bool is_packed = m->rhs.placement != IN_PLACE;
  int64_t columns = (is_packed ? BLOCK_ROW_BYTES : STREAMED_ROW_BYTES) / dtype_bytes(m->sum_type);
  /* Whole tiles, and whole steps of round_sums. */
  int64_t unit = m->rhs.tile * 2 * m->lanes / gcd64(m->rhs.tile, 2 * m->lanes);
  for (int divisor = 1; divisor <= SMALLEST_BLOCK_DIVISOR; divisor *= 2) {
    m->lhs.block = balanced_block(m->lhs.layout.size, BLOCK_ROWS / divisor, m->lhs.tile);
    m->rhs.block =
        balanced_block(m->rhs.layout.size, is_packed ? columns : columns / divisor, unit);
    if (batch * count_blocks(&m->lhs) * count_blocks(&m->rhs) >= WANTED_TASKS) break;
  }
  m->slab_rows = m->lhs.placement == IN_PLACE
                     ? m->lhs.block
                     : balanced_block(m->lhs.block, SLAB_ROWS, m->lhs.tile);
  m->lhs.block = round_up(m->lhs.block, m->slab_rows);
}

/* Panels are a cache line longer than they need be, so that they start in different sets. */
static int64_t packed_tile_stride(const matmul *m, const side *s) {
  int64_t line = CACHE_LINE_BYTES / dtype_bytes(m->sum_type);
  return s->tile * m->block_depth + (s->placement == PACKED_PANELS ? line : 0);
}

/* Also prefetches what lies `ahead` elements on. A block's lines are too short and too far apart
 * for the processor to see the pattern. */
static ssa read_source(const matmul *m, const side *s, affine free, affine k, int64_t ahead) {
  builder *b = m->b;
  affine place = dot_offset(b, &s->layout, s->base, free, k);
  int per_line = CACHE_LINE_BYTES / dtype_bytes(s->layout.type);
  for (int i = 0; ahead && i < affine_width(place); i += per_line)
    cpu_prefetch(b, s->source, affine_offset(affine_uniform(b, place), ahead + i));
  return dot_widen(b, array_load(b, s->source, place), s->layout.type);
}

static void pack_rows(const matmul *m, const side *s) {
  builder *b = m->b;
  SWEEP(b, row, s->layout.size, 1, s->block, s->chunk)
    SWEEP(b, k, m->depth, m->lanes, m->block_depth, m->depth_chunk)
      array_store(b, &s->packed, affine_mad(b, row.number, m->block_depth, sweep_local(b, &k)),
                  read_source(m, s, row.at, k.at, PACKED_LINES * s->layout.free_stride));
}

static void pack_panels(const matmul *m, const side *s) {
  builder *b = m->b;
  SWEEP(b, k, m->depth, PACKED_LINES, m->block_depth, m->depth_chunk) {
    SWEEP(b, free, s->layout.size, s->tile, s->block, s->chunk) {
      affine place = affine_mad(b, k.number, PACKED_LINES * s->tile, affine_lanes(b, free.width));
      place = affine_mad(b, free.number, packed_tile_stride(m, s), place);
      for (int i = 0; i < k.width; i++)
        array_store(b, &s->packed, affine_offset(place, i * s->tile),
                    read_source(m, s, free.at, affine_offset(k.first, i),
                                PACKED_LINES * s->layout.summed_stride));
    }
  }
}

/* For a source that is contiguous along the sum. */
static void pack_panels_transposing(const matmul *m, const side *s) {
  builder *b = m->b;
  SWEEP(b, free, s->layout.size, m->lanes, s->block, s->chunk) {
    affine_division tile = affine_divide(b, free.number, s->tile / m->lanes);
    affine top = affine_mad(b, tile.remainder, m->lanes, affine_lanes(b, m->lanes));
    top = affine_mad(b, tile.quotient, packed_tile_stride(m, s), top);
    SWEEP(b, k, m->depth, m->lanes, m->block_depth, m->depth_chunk) {
      ssa square[MAX_WIDTH];
      for (int i = 0; i < m->lanes; i++) {
        affine line = affine_offset(free.first, min64(i, free.width - 1));
        square[i] = op_lanes(b, read_source(m, s, line, k.at, m->lanes * s->layout.free_stride), 0,
                             m->lanes);
      }
      op_transpose(b, square, m->lanes);
      affine place = affine_mad(b, k.number, (int64_t)m->lanes * s->tile, top);
      for (int i = 0; i < k.width; i++)
        array_store(b, &s->packed, affine_offset(place, (int64_t)i * s->tile), square[i]);
    }
  }
}

static void pack(const matmul *m, const side *s) {
  if (s->placement == PACKED_ROWS) pack_rows(m, s);
  if (s->placement != PACKED_PANELS) return;
  if (s->layout.free_stride == 1 || m->is_convolution)
    pack_panels(m, s);
  else
    pack_panels_transposing(m, s);
}

static panel_layout layout_for_tiles(const matmul *m, const side *s) {
  switch (s->placement) {
    case PACKED_PANELS: return (panel_layout){m->sum_type, 1, s->tile};
    case PACKED_ROWS: return (panel_layout){m->sum_type, m->block_depth, 1};
    default: return (panel_layout){s->layout.type, s->layout.free_stride, s->layout.summed_stride};
  }
}

static ssa tile_address(const matmul *m, const side *s, const sweep *tile) {
  builder *b = m->b;
  if (s->placement != IN_PLACE)
    return array_address(b, &s->packed, affine_scale(b, tile->number, packed_tile_stride(m, s)));
  affine start = affine_mad(b, m->depth_chunk, m->block_depth * s->layout.summed_stride, s->base);
  return array_address(b, s->source, affine_mad(b, tile->first, s->layout.free_stride, start));
}

static affine result_index(const matmul *m, affine row, affine column) {
  return affine_mad(m->b, row, m->result_row_stride, affine_add(m->b, m->result_base, column));
}

/* Part of an operand: `count` stretches of `length` elements, `stride` apart. */
typedef struct {
  affine start;
  int64_t count, length, stride;
} stretches;

/* Prefetches one of `shares` equal parts, in the order of memory. */
static void prefetch_share(builder *b, const side *s, stretches all, affine share, int64_t shares) {
  int per_line = CACHE_LINE_BYTES / dtype_bytes(s->layout.type);
  int64_t lines = ceil_div(all.length, per_line), shares_each = shares / all.count;
  int64_t taken = shares_each ? 1 : ceil_div(all.count, shares);
  int64_t taken_lines = ceil_div(lines, max64(shares_each, 1));
  if (taken * taken_lines > MAX_PREFETCHES) return;
  affine_division place = affine_divide(b, share, max64(shares_each, 1));
  affine first = affine_mad(b, place.quotient, taken * all.stride, all.start);
  first = affine_mad(b, place.remainder, taken_lines * per_line, first);
  for (int64_t i = 0; i < taken * taken_lines; i++)
    cpu_prefetch(b, s->source,
                 affine_offset(first, i / taken_lines * all.stride + i % taken_lines * per_line));
}

/* An operand's block for one stretch of the sum, where its free dimension is contiguous. */
static stretches block_of(const matmul *m, const side *s, affine chunk, affine depth_chunk) {
  affine start = affine_mad(m->b, chunk, s->block, s->base);
  start = affine_mad(m->b, depth_chunk, m->block_depth * s->layout.summed_stride, start);
  return (stretches){start, m->block_depth, s->block, s->layout.summed_stride};
}

/* Each tile does its share of fetching what comes next: the right operand's next block if that is
 * streamed, or else the left operand's next slab or rows. */
static void prefetch_ahead(const matmul *m, const sweep *rows, const sweep *columns) {
  builder *b = m->b;
  const side *lhs = &m->lhs, *rhs = &m->rhs;
  int64_t across = rhs->block / rhs->tile, tiles = lhs->block / lhs->tile * across;
  affine tile = affine_mad(b, rows->number, across, columns->number);
  if (rhs->placement == IN_PLACE) {
    if (!m->is_rhs_cached)
      prefetch_share(b, rhs, block_of(m, rhs, rhs->chunk, affine_offset(m->depth_chunk, 1)), tile,
                     tiles);
  } else if (lhs->placement == PACKED_PANELS) {
    prefetch_share(b, lhs, block_of(m, lhs, affine_offset(lhs->chunk, 1), m->depth_chunk), tile,
                   tiles);
  } else if (lhs->placement == IN_PLACE) {
    stretches next = {affine_mad(b, m->depth_chunk, m->block_depth, lhs->base), lhs->tile,
                      m->block_depth, lhs->layout.free_stride};
    next.start = affine_mad(b, affine_offset(rows->first, lhs->tile), next.stride, next.start);
    prefetch_share(b, lhs, next, columns->number, across);
  }
}

static void multiply_tile(const matmul *m, const sweep *rows, const sweep *columns, ssa depth) {
  builder *b = m->b;
  microkernel kind = {layout_for_tiles(m, &m->lhs), layout_for_tiles(m, &m->rhs), rows->width,
                      columns->width};
  if (m->uses_inner_products) {
    kind.inner_product_depth = m->depth;
  } else {
    prefetch_ahead(m, rows, columns);
    bool is_rare = rows->width < m->lhs.tile && m->lhs.layout.size > RARE_TILE_RATIO * m->lhs.tile;
    kind.is_deep = m->block_depth > STREAMED_DEPTH && !is_rare;
  }
  microkernel_arguments arguments = {.lhs = tile_address(m, &m->lhs, rows), .depth = depth};
  arguments.rhs = tile_address(m, &m->rhs, columns);
  arguments.accumulates = op_int_is(b, affine_value(b, m->depth_chunk), LLVMIntNE, 0);
  if (m->sums.base) {
    affine place = affine_mad(b, rows->number, m->lhs.tile * m->rhs.block,
                              affine_scale(b, columns->number, m->rhs.tile));
    arguments.sums = array_address(b, &m->sums, place);
    arguments.sums_row_stride = int_of(b->i64, m->rhs.block);
  } else {
    arguments.sums = array_address(b, m->result, result_index(m, rows->first, columns->first));
    arguments.sums_row_stride = int_of(b->i64, m->result_row_stride);
  }

  microkernel_call(b, &kind, &arguments);
}

static void round_sums(const matmul *m) {
  builder *b = m->b;
  SWEEP(b, row, m->lhs.layout.size, 1, m->lhs.block, m->lhs.chunk) {
    SWEEP(b, column, m->rhs.layout.size, 2 * m->lanes, m->rhs.block, m->rhs.chunk) {
      affine place = affine_mad(b, row.number, m->rhs.block, sweep_local(b, &column));
      affine index = result_index(m, row.at, column.at);
      ssa sum = convert(b, array_load(b, &m->sums, place), m->sum_type, m->result_type);
      array_store(b, m->result, index,
                  m->accumulates ? op_add(b, array_load(b, m->result, index), sum) : sum);
    }
  }
}

/* Narrows its copy of `m` to some of the block's rows. */
static void multiply_slab(matmul m, const sweep *slab, ssa depth) {
  builder *b = m.b;
  m.lhs.block = m.slab_rows;
  m.lhs.chunk = slab->at;
  if (m.sums.base)
    m.sums.base =
        array_address(b, &m.sums, affine_scale(b, slab->number, m.slab_rows * m.rhs.block));
  pack(&m, &m.lhs);
  SWEEP(b, rows, m.lhs.layout.size, m.lhs.tile, m.lhs.block, m.lhs.chunk)
    SWEEP(b, columns, m.rhs.layout.size, m.rhs.tile, m.rhs.block, m.rhs.chunk)
      multiply_tile(&m, &rows, &columns, depth);
}

/* A constant where it can be, so that a tile needs no code for other depths. */
static ssa depth_of_stretch(const matmul *m) {
  builder *b = m->b;
  ssa whole = int_of(b->i64, m->block_depth);
  if (m->depth % m->block_depth == 0) return whole;
  affine left = affine_mad(b, m->depth_chunk, -m->block_depth, affine_constant(m->depth));
  return OP_CALL(b, "llvm.smin", affine_value(b, left), whole);
}

static void multiply_block(matmul *m) {
  builder *b = m->b;
  SWEEP(b, stretch, ceil_div(m->depth, m->block_depth), 1) {
    m->depth_chunk = stretch.at;
    ssa depth = depth_of_stretch(m);
    pack(m, &m->rhs);
    SWEEP(b, slab, ceil_div(m->lhs.layout.size, m->slab_rows), 1, m->lhs.block / m->slab_rows,
          m->lhs.chunk)
      multiply_slab(*m, &slab, depth);
  }
  if (m->sums.base) round_sums(m);
}

static void allocate_scratch(cpu_frame *f, matmul *m) {
  LLVMTypeRef lane = convert_lane_type(m->b, m->sum_type);
  if (m->lhs.placement != IN_PLACE)
    m->lhs.packed =
        cpu_scratch_array(f, lane, m->slab_rows / m->lhs.tile * packed_tile_stride(m, &m->lhs));
  if (m->rhs.placement != IN_PLACE)
    m->rhs.packed =
        cpu_scratch_array(f, lane, m->rhs.block / m->rhs.tile * packed_tile_stride(m, &m->rhs));
  if (m->result_type != m->sum_type || m->accumulates)
    m->sums = cpu_scratch_array(f, lane, m->lhs.block * m->rhs.block);
}

static matmul plan_matmul(const emitter *e, const dot_layout *dot) {
  matmul m = {.b = e->b,
              .lhs = {dot->lhs, &e->inputs[0]},
              .rhs = {dot->rhs, &e->inputs[1]},
              .depth = dot->depth,
              .sum_type = kernel_sum_type(dot->lhs.type),
              .result_type = dot->result_type,
              .result = &e->outputs[0],
              .result_row_stride = dot->result_row_stride,
              .accumulates = e->kernel->total,
              .is_convolution = e->kernel->kind == KERNEL_CONVOLUTION};
  /* A column of results is laid out like a row, which vectors can run along. */
  if (dot->rhs.size == 1) {
    side other = m.lhs;
    m.lhs = m.rhs;
    m.rhs = other;
    m.result_row_stride = other.layout.size;
  }
  m.is_rhs_cached =
      dot->batch * m.depth * m.rhs.layout.size * dtype_bytes(dot->rhs.type) <= CACHED_BYTES;
  m.lanes = cpu_register_lanes(m.b, convert_lane_type(m.b, m.sum_type));
  choose_tiles(&m);
  choose_blocks(&m, dot->batch);
  return m;
}

void cpu_matmul(cpu_frame *f) {
  builder *b = f->e->b;
  dot_layout dot = dot_layout_of(f->e->kernel->hero);
  if (f->e->kernel->kind == KERNEL_CONVOLUTION && !dot_suits_tiles(&dot)) {
    cpu_weighted_loop(f, dot.depth);
    return;
  }
  matmul m = plan_matmul(f->e, &dot);
  allocate_scratch(f, &m);
  int64_t per_task =
      ceil_div(TASK_MULTIPLY_ADDS, saturating_multiply(m.lhs.block * m.rhs.block, m.depth));
  affine task[3];
  cpu_split_tasks(
      f, HLO_INTS(ceil_div(dot.batch, per_task), count_blocks(&m.lhs), count_blocks(&m.rhs)), task);
  m.lhs.chunk = task[1];
  m.rhs.chunk = task[2];
  SWEEP(b, batch, dot.batch, 1, per_task, task[0]) {
    m.lhs.base = view_offset(b, &m.lhs.layout.batch, batch.at);
    m.rhs.base = view_offset(b, &m.rhs.layout.batch, batch.at);
    m.result_base = affine_scale(b, batch.at, dot.result_batch_stride);
    multiply_block(&m);
  }
}
