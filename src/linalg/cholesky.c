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

/* What one step's update reads. There are two, as the next is filled while this one is in use. */
typedef struct slot {
  mla_panel_buffers panel;
  mla_packing packing;
  mla_strip *strips;
} slot;

typedef struct buffers {
  slot slots[2];
  void *diagonal, *scratch;
} buffers;

static buffers take_buffers(mla_workspace *workspace, mla_engine engine, mla_matrix a) {
  const meshla_type type = a.local.type;
  const int64_t tile = a.rows->widest;
  buffers b = {0};
  b.scratch = mla_take(workspace, MLA_DEVICE_MEMORY, 1, engine.backend->cholesky_bytes(type, tile));
  if (a.rows->count < 2)
    return b;
  b.diagonal = mla_take_message_buffer(workspace, a.rows->comm, type, tile, tile);
  for (slot *s = b.slots; s < b.slots + 2; s++) {
    s->panel = mla_take_panel_buffers(workspace, a);
    s->packing = mla_take_packing(workspace, engine, MLA_NORMWISE, type, a.local.rows,
                                  mla_max(a.local.cols, tile), tile);
    s->strips = mla_take(workspace, MLA_HOST_MEMORY, a.cols->count, sizeof(mla_strip));
  }
  return b;
}

/* Turns tile column k into L11 and L21, and gives every rank what it needs of L21 L21^H. */
static mla_product factor_panel(mla_matrix a, int64_t k, const buffers *b, mla_verdict *verdict) {
  mla_device *device = mla_device_of(a);
  const mla_tile tile = a.rows->tiles[k];
  const slot *s = &b->slots[k % 2];
  const mla_view a11 = mla_diagonal_tile(a, k);
  if (mla_owns_diagonal(a, k))
    mla_factor_tile(device, a11, b->scratch, (mla_pivot_place){k + 1, tile.origin}, verdict);
  if (k + 1 == a.rows->count)
    return (mla_product){0};
  if (mla_owns(a.cols, k)) {
    const mla_view l11 = mla_broadcast_view(a.rows->comm, tile.owner, a11, b->diagonal);
    const mla_view a21 = mla_rows_from(mla_column(a, k), a.rows, k + 1);
    mla_solve_tile(device, (mla_triangle){true, MLA_POSITIVE_DIAGONAL}, mla_conjugate(l11),
                   mla_transpose(a21), s->packing);
  }
  const mla_panel l21 = mla_share_panel(a, k, k + 1, s->panel);
  return mla_pack(device, -1, l21.down, l21.across, s->packing);
}

/* Applies the panel before tile `corner` to tile columns [first, end). */
static void update(mla_lane lane, mla_matrix a, int64_t corner, int64_t first, int64_t end,
                   mla_product product, mla_strip *strips) {
  mla_update(mla_device_of(a), lane, mla_trailing(a, corner), product, strips,
             mla_lower_strips(a, corner, first, end, strips));
}

void mla_cholesky(const mla_comm *all, mla_engine engine, mla_matrix a, mla_verdict *verdict,
                  mla_workspace workspace) {
  const buffers b = take_buffers(&workspace, engine, a);
  const int64_t steps = a.rows->count;
  if (mla_measuring(&workspace) || steps == 0)
    return;

  mla_product product = factor_panel(a, 0, &b, verdict);
  for (int64_t k = 1; k < steps; k++) {
    mla_join_lanes(all->device);
    update(MLA_BACKGROUND, a, k, k + 1, steps, product, b.slots[k % 2].strips);
    update(MLA_FOREGROUND, a, k, k, k + 1, product, &(mla_strip){0});
    product = factor_panel(a, k, &b, verdict);
  }
  mla_join_lanes(all->device);

  mla_reduce(all, (mla_reduction){.data = &verdict->failure, .count = 1, .maximum = true});
  mla_sum_view(all, mla_dense(&verdict->log_diagonal, MESHLA_FLOAT64, 1, 1, true));
}
