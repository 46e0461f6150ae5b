/* GPU kernels that reduce nothing: loops, updates, transposes, scatters and sorts. Neighbouring
 * threads take neighbouring vectors, so a warp's accesses coalesce. */
#include "base/integers.h"
#include "codegen/convert.h"
#include "codegen/ptx/frame.h"
#include "codegen/scatter.h"
#include "codegen/transpose.h"

enum {
  TILE_SIDE = WARP_THREADS,
  TILE_PITCH = TILE_SIDE + 1, /* Puts the elements of a column in different banks. */
  TILE_WARPS = BLOCK_THREADS / WARP_THREADS,
  SCATTER_THREADS = 1 << 17, /* About what a large GPU runs at once. */
  SORTED_CHUNK = 8,
};

void ptx_loop(ptx_frame *f) {
  builder *b = f->e->b;
  int width = ptx_vector_width(f->e, element_loop_run(f->e));
  affine vector;
  region mine = ptx_for_each_item(f, element_loop_extent(f->e->kernel) / width, &vector);
  element_loop_body(f->e, affine_mad(b, vector, width, affine_lanes(b, width)));
  region_close(b, mine);
}

/* A warp's walk over a tile, in which its threads lie side by side along `minor`. */
typedef struct {
  affine major, minor;           /* In the matrix. */
  affine tile_major, tile_minor; /* In the tile. */
  loop lines;
  region major_inside, minor_inside;
} tile_walk;

static tile_walk open_walk(ptx_frame *f, affine major_tile, int64_t majors, affine minor_tile,
                           int64_t minors) {
  builder *b = f->e->b;
  affine_division thread = affine_divide(b, f->thread, WARP_THREADS);
  tile_walk w = {.tile_minor = thread.remainder};
  w.minor = affine_mad(b, minor_tile, TILE_SIDE, w.tile_minor);
  w.minor_inside = ptx_if_below(b, &w.minor, minors);
  w.lines = ptx_strided_loop(b, thread.quotient, int_of(b->i32, TILE_SIDE), TILE_SIDE, TILE_WARPS,
                             &w.tile_major);
  w.major = affine_mad(b, major_tile, TILE_SIDE, w.tile_major);
  w.major_inside = ptx_if_below(b, &w.major, majors);
  return w;
}

static void close_walk(builder *b, const tile_walk *w) {
  region_close(b, w->major_inside);
  loop_close(b, &w->lines);
  region_close(b, w->minor_inside);
}

void ptx_transpose(ptx_frame *f) {
  emitter *e = f->e;
  builder *b = e->b;
  transpose_layout layout;
  if (!transpose_layout_of(e->kernel->hero, &layout)) {
    ptx_loop(f);
    return;
  }
  ptx_set_grid(f, transpose_count_tiles(&layout, TILE_SIDE), BLOCK_THREADS);
  transpose_tile tile = transpose_find_tile(b, &layout, TILE_SIDE, f->block);
  array shared = ptx_shared_array(f, convert_lane_type(b, e->kernel->hero->shape->type),
                                  (int64_t)TILE_SIDE * TILE_PITCH);

  tile_walk in = open_walk(f, tile.column, layout.columns, tile.row, layout.rows);
  array_store(b, &shared, affine_mad(b, in.tile_major, TILE_PITCH, in.tile_minor),
              transpose_read(e, &layout, &tile, in.minor, in.major));
  close_walk(b, &in);
  ptx_barrier(b);

  tile_walk out = open_walk(f, tile.row, layout.rows, tile.column, layout.columns);
  ssa value = array_load(b, &shared, affine_mad(b, out.tile_minor, TILE_PITCH, out.tile_major));
  transpose_write(e, &layout, &tile, out.major, out.minor, value);
  close_walk(b, &out);
}

/* Threads beyond the chunks have nothing to do. */
static void sort_item(const sorter *s, affine item) {
  builder *b = s->e->b;
  region mine = ptx_if_below(b, &item, s->rows * sort_count_chunks(s));
  affine_division chunk = affine_divide(b, item, sort_count_chunks(s));
  sort_chunk(s, chunk.quotient, chunk.remainder);
  region_close(b, mine);
}

void ptx_sort(ptx_frame *f) {
  sorter s = sort_for_kernel(f->e, SORTED_CHUNK);
  f->function->last_round = sort_last_round(&s);
  affine item;
  region mine = ptx_for_each_item(f, s.rows * sort_count_chunks(&s), &item);
  sort_item(&s, item);
  region_close(f->e->b, mine);
}

/* One round follows those of the sort, with a thread for each vector of each update. */
static void scatter_in_order(ptx_frame *f, const scatter_layout *layout, int width) {
  builder *b = f->e->b;
  sorter s = scatter_sorter(f->e, layout, SORTED_CHUNK);
  int64_t vectors = view_count(&layout->window) / width;
  f->function->last_round = sort_last_round(&s) + 1;
  affine item;
  region mine = ptx_for_each_item(f, s.rows * s.length * vectors, &item);
  region sorting = region_if(b, op_int_is(b, f->e->round, LLVMIntNE, f->function->last_round));
  sort_item(&s, item);
  region applying = region_else(b, sorting);
  affine_division vector = affine_divide(b, item, vectors);
  affine_division update = affine_divide(b, vector.quotient, s.length);
  scatter_apply_sorted(&s, update.quotient, update.remainder,
                       affine_mad(b, vector.remainder, width, affine_lanes(b, width)));
  region_close(b, applying);
  region_close(b, mine);
}

void ptx_scatter(ptx_frame *f) {
  emitter *e = f->e;
  builder *b = e->b;
  scatter_layout layout = scatter_layout_of(e->kernel->hero);
  int width = ptx_vector_width(e, scatter_run(e, &layout));
  if (f->function->has_workspace) {
    scatter_in_order(f, &layout, width);
    return;
  }
  int64_t vectors = view_count(&layout.window) / width, batches = view_count(&layout.batch);
  /* More owners than this would spend more time on others' indices than on their own updates. */
  int64_t useful_owners = ceil_div(view_count(&layout.serial), 8);
  int64_t owners = clamp64(SCATTER_THREADS / (vectors * batches), 1, useful_owners);

  affine item;
  region mine = ptx_for_each_item(f, batches * owners * vectors, &item);
  affine_division vector = affine_divide(b, item, vectors);
  affine_division owner = affine_divide(b, vector.quotient, owners);
  scatter_walk walk = scatter_walk_open(e, &layout, owner.quotient, owner.remainder, owners);
  scatter_apply(e, &layout, &walk.update,
                affine_mad(b, vector.remainder, width, affine_lanes(b, width)));
  scatter_walk_close(e, &walk);
  region_close(b, mine);
}
