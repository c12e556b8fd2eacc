/* Right-looking Cholesky factorization, A = L L^H, with one step of lookahead.
 *
 *   [ A11      ]   [ L11      ] [ L11^H  L21^H ]     L11 = chol(A11)
 *   [ A21  A22 ] = [ L21  L22 ] [        L22^H ]     L21 = A21 L11^-H
 *                                                    L22 = chol(A22 - L21 L21^H)
 *
 * The update of A22 is nearly all the work, and runs in the background. Meanwhile the foreground
 * updates only the next tile column, factors it and sends it out. */
#include "linalg/cholesky.h"

#include "dist/panel.h"
#include "dist/progress.h"
#include "host/trace.h"

static const mla_triangle triangle = {true, MLA_POSITIVE_DIAGONAL};

typedef struct buffers {
  /* The next panel is filled while an update reads this one. An update that reads packed factors
   * is done with the panel itself, so then the two are the same. */
  mla_panel_buffers panels[2];
  mla_packing update, solve;
  mla_view peaks[2]; /* of this rank's rows and columns */
  mla_strip *strips;
  void *diagonal, *scratch;
} buffers;

static bool is_alone(mla_matrix a) {
  return a.rows->comm->size * a.cols->comm->size == 1;
}

static buffers take_buffers(mla_context *context, mla_matrix a) {
  const meshla_type type = a.local.type;
  const int64_t tile = a.rows->widest;
  buffers b = {0};
  const mla_device_ops *ops = context->device->ops;
  if (ops->cholesky_bytes)
    b.scratch = mla_take(context, MLA_DEVICE_MEMORY, 1, ops->cholesky_bytes(type, tile));
  mla_reserve_panels(context, (mla_panel_size){MLA_CHOLESKY, type, tile, tile});
  if (a.rows->count < 2)
    return b;
  /* Workspaces are sized on the first rank, whose A22 may be smaller than another's. */
  const mla_view a22 = is_alone(a) ? mla_trailing(a, 1) : a.local;
  b.diagonal = mla_take_message_buffer(context, a.rows->comm, type, tile, tile);
  b.update = is_alone(a) ? mla_take_gram_packing(context, type, a22.rows, tile)
                         : mla_take_packing(context, MLA_NORMWISE, type, a22.rows, a22.cols, tile);
  b.solve = mla_take_packing(context, MLA_NORMWISE, type, a22.rows, tile, mla_ceil_div(tile, 2));
  /* Products that come out a little too small keep A22 definite in its update, but in the solve
   * they would make L21 too large. A kernel matrix's first columns are by far the largest. */
  b.solve.first_columns_last = true;
  b.panels[0] = mla_take_panel_buffers(context, a);
  b.panels[1] = b.update.buffer ? b.panels[0] : mla_take_panel_buffers(context, a);
  for (int side = 0; side < 2 && b.update.buffer; side++) {
    b.peaks[side] = mla_take_view(context, MESHLA_FLOAT64, side ? a22.cols : a22.rows, 1);
    mla_zero(context->device, b.peaks[side], MLA_ALL);
  }
  b.strips = mla_take(context, MLA_HOST_MEMORY, a.cols->count, sizeof(mla_strip));
  return b;
}

/* Where the device declines to pack, plain copies take the place of the packed factors. */
static mla_product set_aside(mla_device *device, mla_product product, mla_packing packing) {
  mla_product kept = product;
  kept.a = mla_dense_like(packing.buffer, product.a);
  kept.b = mla_dense_like(kept.a.data + mla_view_bytes(kept.a), product.b);
  kept.b.conjugated = product.b.conjugated;
  mla_copy(device, product.a, kept.a);
  mla_copy(device, product.b, kept.b);
  return kept;
}

/* Readies -L21 L21^H. The update before it must have been joined. */
static mla_product pack_panel(mla_matrix a, mla_panel l21, const buffers *b) {
  mla_packing packing = b->update;
  for (int side = 0; side < 2 && packing.buffer; side++) {
    const int64_t rows = (side ? l21.across : l21.down).rows;
    packing.peaks[side] = (double *)mla_rows(b->peaks[side], b->peaks[side].rows - rows, rows).data;
  }
  const mla_product product = mla_pack(mla_device_of(a), -1, l21.down, l21.across, packing);
  return product.packed || !packing.buffer || is_alone(a)
             ? product
             : set_aside(mla_device_of(a), product, packing);
}

/* The first columns of a kernel matrix's factor are by far the largest. A sum that began with them
 * would round each later term at their size, or lose it, so they are subtracted on their own. */
static int64_t leading_columns(mla_matrix a, int64_t k) {
  const int64_t leaf = mla_device_of(a)->ops->leaf_width(a.local.type, triangle);
  return k == 0 && a.rows->count > 1 ? mla_min(leaf, a.rows->tiles[0].size / 2) : 0;
}

static void factor_tile(mla_device *device, mla_view a, int64_t n1, const buffers *b,
                        mla_pivot_place place, mla_factor_info *factor_info) {
  const int64_t n2 = a.cols - n1;
  const mla_view a11 = mla_block(a, 0, 0, n1, n1), a21 = mla_block(a, n1, 0, n2, n1);
  const mla_view a22 = mla_block(a, n1, n1, n2, n2);
  mla_factor_tile(device, a11, b->scratch, place, factor_info);
  mla_trsm(device, triangle, mla_conjugate(a11), mla_transpose(a21));
  mla_update(device, MLA_FOREGROUND, a22, (mla_product){.alpha = -1, a21, a21},
             &(mla_strip){.cols = n2, .triangular = true}, 1);
  place.row += n1;
  mla_factor_tile(device, a22, b->scratch, place, factor_info);
}

/* Turns tile column k into L11 and L21, and gives every rank what it needs of L21. */
static mla_panel factor_panel(mla_matrix a, int64_t k, const buffers *b,
                              mla_factor_info *factor_info) {
  mla_device *device = mla_device_of(a);
  const mla_tile tile = a.rows->tiles[k];
  const mla_view a11 = mla_diagonal_tile(a, k);
  const int64_t leading = leading_columns(a, k);
  if (mla_owns_diagonal(a, k))
    factor_tile(device, a11, leading, b, (mla_pivot_place){k + 1, tile.origin}, factor_info);
  if (k + 1 == a.rows->count)
    return (mla_panel){0};
  if (mla_owns(a.cols, k)) {
    const mla_view l11 = mla_broadcast_view(a.rows->comm, tile.owner, a11, b->diagonal);
    const mla_view a21 = mla_rows_from(mla_column(a, k), a.rows, k + 1);
    mla_solve_in_two(device, triangle, mla_conjugate(l11), leading, mla_transpose(a21), b->solve);
  }
  return mla_share_panel(a, k, k + 1, b->panels[k % 2]);
}

/* Applies the panel before tile `corner` to tile columns [first, end). */
static void update(mla_stream_id which, mla_matrix a, int64_t corner, int64_t first, int64_t end,
                   mla_product product, mla_strip *strips) {
  mla_update(mla_device_of(a), which, mla_trailing(a, corner), product, strips,
             mla_lower_strips(a, corner, first, end, strips));
}

void mla_cholesky(mla_matrix a, mla_factor_info *factor_info, mla_context context) {
  const buffers b = take_buffers(&context, a);
  const int64_t steps = a.rows->count;
  const mla_comm *all = &context.grid->all;

  mla_panel l21 = {0};
  for (int64_t k = 0; k < steps && mla_connected(all->device); k++) {
    if (k > 0) {
      mla_range_begin("update");
      mla_join_streams(all->device);
      const mla_product product = pack_panel(a, l21, &b);
      mla_join_streams(all->device);
      update(MLA_BACKGROUND, a, k, k + 1, steps, product, b.strips);
      update(MLA_FOREGROUND, a, k, k, k + 1, product, &(mla_strip){0});
      mla_range_end();
    }
    mla_elimination_step("Cholesky", a, 0.5, mla_max(k - 1, 0));
    mla_range_begin("panel");
    l21 = factor_panel(a, k, &b, factor_info);
    mla_range_end();
  }
  mla_join_streams(all->device);

  mla_reduce_max(all, &factor_info->failure, 1);
  mla_sum_view(all, mla_dense(&factor_info->log_diagonal, MESHLA_FLOAT64, 1, 1, true));
}
