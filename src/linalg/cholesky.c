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
  void *packed;
  mla_strip *strips;
} slot;

typedef struct buffers {
  slot slots[2];
  void *diagonal, *scratch;
} buffers;

static buffers take_buffers(mla_workspace *workspace, const mla_device_ops *backend, mla_matrix a,
                            meshla_precision precision) {
  const meshla_type type = a.local.type;
  const int64_t tile = a.rows->widest;
  buffers b = {0};
  b.scratch = mla_take(workspace, MLA_DEVICE_MEMORY, 1, backend->cholesky_bytes(type, tile));
  if (a.rows->count < 2)
    return b;
  b.diagonal = mla_take_message_buffer(workspace, a.rows->comm, type, tile, tile);
  const size_t packed =
      precision == MESHLA_PRECISION_HIGHEST
          ? 0
          : backend->packed_bytes(type, a.local.rows, mla_max(a.local.cols, tile), tile);
  for (slot *s = b.slots; s < b.slots + 2; s++) {
    s->panel = mla_take_panel_buffers(workspace, a);
    s->packed = mla_take(workspace, MLA_DEVICE_MEMORY, 1, packed);
    s->strips = mla_take(workspace, MLA_HOST_MEMORY, a.cols->count, sizeof(mla_strip));
  }
  return b;
}

/* B = B L^-H. Halving L leaves all but a thin diagonal of the work to the fast update. */
static void solve_panel(mla_device *device, mla_view l, mla_view b, void *packed) {
  const int64_t leaf = device->ops->leaf_width(l.type), leaves = mla_ceil_div(l.cols, leaf);
  if (leaves == 1) {
    mla_solve_leaf(device, l, b);
    return;
  }
  const int64_t n1 = leaves / 2 * leaf, n2 = l.cols - n1;
  const mla_view b1 = mla_cols(b, 0, n1), b2 = mla_cols(b, n1, n2);
  const mla_view l21 = mla_block(l, n1, 0, n2, n1);
  solve_panel(device, mla_block(l, 0, 0, n1, n1), b1, packed);
  mla_update(device, MLA_FOREGROUND, b2, mla_pack(device, b1, l21, packed),
             &(mla_strip){.cols = n2}, 1);
  solve_panel(device, mla_block(l, n1, n1, n2, n2), b2, packed);
}

/* Turns tile column k into L11 and L21, and gives every rank what it needs of L21 L21^H. */
static mla_product factor_panel(mla_matrix a, int64_t k, const buffers *b, mla_verdict *verdict) {
  mla_device *device = mla_device_of(a);
  const mla_tile tile = a.rows->tiles[k];
  const slot *s = &b->slots[k % 2];
  const mla_view a11 = mla_diagonal_tile(a, k);
  if (mla_owns(a.rows, k) && mla_owns(a.cols, k))
    mla_factor_tile(device, a11, b->scratch, (mla_pivot_place){k + 1, tile.origin}, verdict);
  if (k + 1 == a.rows->count)
    return (mla_product){0};
  if (mla_owns(a.cols, k)) {
    const mla_view l11 = mla_broadcast_view(a.rows->comm, tile.owner, a11, b->diagonal);
    solve_panel(device, l11, mla_rows_from(mla_column(a, k), a.rows, k + 1), s->packed);
  }
  const mla_panel l21 = mla_share_panel(a, k, k + 1, s->panel);
  return mla_pack(device, l21.down, l21.across, s->packed);
}

/* Applies the panel before tile `corner` to tile columns [first, end). */
static void update(mla_lane lane, mla_matrix a, int64_t corner, int64_t first, int64_t end,
                   mla_product product, mla_strip *strips) {
  mla_update(mla_device_of(a), lane, mla_trailing(a, corner), product, strips,
             mla_lower_strips(a, corner, first, end, strips));
}

void mla_cholesky(const mla_comm *all, const mla_device_ops *backend, mla_matrix a,
                  meshla_precision precision, mla_verdict *verdict, mla_workspace workspace) {
  const buffers b = take_buffers(&workspace, backend, a, precision);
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
