/* Forward and back substitution with a lower triangle.
 *
 *   [ L11      ] [ X1 ]   [ B1 ]     X1 = L11^-1 B1,  then on with B2 - L21 X1
 *   [ L21  L22 ] [ X2 ] = [ B2 ]     and for L^T, once X2 is known, X1 = L11^-T (B1 - L21^T X2)
 *
 * Whichever is smaller travels. Many right-hand sides stay put, and each panel of L is sent to
 * them. A few are replicated, and each panel is used only by the grid column that holds it. */
#include "linalg/substitution.h"

#include "dist/panel.h"

typedef struct buffers {
  void *panel, *tile_rows;
} buffers;

static buffers take_buffers(mla_workspace *workspace, mla_matrix l, mla_sides b) {
  const int64_t tile = l.rows->widest, panel_rows = b.replicated ? 0 : l.local.rows;
  buffers taken;
  taken.panel = mla_take_message_buffer(workspace, l.cols->comm, l.local.type, panel_rows, tile);
  taken.tile_rows =
      mla_take_message_buffer(workspace, l.rows->comm, l.local.type, tile, b.local.cols);
  return taken;
}

/* L11 and B1 have data only on the grid row that owns tile k. */
typedef struct step {
  mla_view l11, l21, b1, b2;
} step;

static bool takes_part(mla_matrix l, mla_sides b, int64_t k) {
  return !b.replicated || mla_owns(l.cols, k);
}

static step partition(mla_matrix l, mla_sides b, int64_t k, void *buffer) {
  mla_view panel = mla_rows_from(mla_column(l, k), l.rows, k);
  if (!b.replicated)
    panel = mla_broadcast_view(l.cols->comm, l.cols->tiles[k].owner, panel, buffer);
  const int64_t top = mla_held(l.rows, k, k + 1);
  return (step){mla_rows(panel, 0, top), mla_rows(panel, top, panel.rows - top),
                mla_rows_of(b.local, l.rows, k), mla_rows_from(b.local, l.rows, k + 1)};
}

void mla_solve_lower(mla_matrix l, mla_sides b, mla_workspace workspace) {
  const buffers taken = take_buffers(&workspace, l, b);
  if (mla_measuring(&workspace))
    return;
  mla_device *device = mla_device_of(l);
  const mla_comm *vertical = l.rows->comm, *horizontal = l.cols->comm;

  /* During the sweep a replicated B is the sum of what the grid columns hold. */
  if (b.replicated && horizontal->rank != 0)
    mla_zero(device, b.local, MLA_ALL);
  for (int64_t k = 0; k < l.rows->count; k++) {
    const step s = partition(l, b, k, taken.panel);
    if (b.replicated && mla_owns(l.rows, k)) {
      mla_sum_view(horizontal, s.b1);
      if (!takes_part(l, b, k))
        mla_zero(device, s.b1, MLA_ALL);
    }
    if (!takes_part(l, b, k))
      continue;
    if (mla_owns(l.rows, k))
      mla_trsm(device, true, s.l11, s.b1);
    const mla_view x1 = mla_broadcast_view(vertical, l.rows->tiles[k].owner, s.b1, taken.tile_rows);
    mla_subtract_product(device, s.l21, x1, s.b2);
  }
  if (b.replicated)
    mla_sum_view(horizontal, b.local);
}

/* B1 -= L21^T X2, where each grid row has a part of the product. */
static void subtract_below(mla_matrix l, int64_t k, step s, void *buffer) {
  mla_device *device = mla_device_of(l);
  if (l.rows->comm->size == 1) {
    mla_subtract_product(device, mla_transpose(s.l21), s.b2, s.b1);
    return;
  }
  const mla_view part = mla_dense_like(buffer, s.b1);
  mla_zero(device, part, MLA_ALL);
  mla_subtract_product(device, mla_transpose(s.l21), s.b2, part);
  mla_sum_view(l.rows->comm, part);
  if (mla_owns(l.rows, k))
    mla_combine(device, 1, part, 1, s.b1, MLA_ALL);
}

/* Solves L^T conj(X) = conj(B), since BLAS can transpose L in either storage order. */
void mla_solve_lower_adjoint(mla_matrix l, mla_sides b, mla_workspace workspace) {
  const buffers taken = take_buffers(&workspace, l, b);
  if (mla_measuring(&workspace))
    return;
  mla_device *device = mla_device_of(l);

  mla_conjugate_in_place(device, b.local);
  for (int64_t k = l.rows->count - 1; k >= 0; k--) {
    const step s = partition(l, b, k, taken.panel);
    if (takes_part(l, b, k))
      subtract_below(l, k, s, taken.tile_rows);
    if (takes_part(l, b, k) && mla_owns(l.rows, k))
      mla_trsm(device, false, mla_transpose(s.l11), s.b1);
    if (b.replicated && mla_owns(l.rows, k))
      mla_broadcast_view(l.cols->comm, l.cols->tiles[k].owner, s.b1, s.b1.data);
  }
  mla_conjugate_in_place(device, b.local);
}
