/* Right-looking LU factorization with partial pivoting, P A = L U, with one step of lookahead.
 *
 *     [ A11  A12 ]   [ L11      ] [ U11  U12 ]     L11, L21, U11 = getrf of the tile column
 *   P [ A21  A22 ] = [ L21  L22 ] [      U22 ]     U12 = L11^-1 A12
 *                                                  L22 U22 = P2 (A22 - L21 U12)
 *
 * A panel is factored and broadcast while the update of A22 runs in the background. */
#include "linalg/lu.h"

#include "dist/panel.h"
#include "dist/progress.h"
#include "host/trace.h"
#include "linalg/lu_panel.h"

typedef struct state {
  mla_matrix a;
  mla_view diagonal;
  mla_lu_panel panel;
  mla_pivots pivots;
  mla_shuffle shuffle;
  mla_packing packing;
  void *columns[2], *row; /* the background reads one column while the next is filled */
} state;

static state take_state(mla_context *context, mla_matrix a, int64_t steps) {
  const meshla_type type = a.local.type;
  const mla_comm *vertical = a.rows->comm;
  const int64_t tile = mla_min(a.rows->widest, a.cols->widest);
  const int64_t others = a.cols->count > 1 ? a.local.cols : 0;
  state s = {.a = a};
  s.panel = mla_take_lu_panel(context, a.rows, type, tile);
  s.pivots = mla_take_pivots(context, a.rows);
  s.shuffle = mla_take_shuffle(context, vertical, type, mla_min(2 * tile, a.local.rows),
                               mla_ceil_div(others, 2));
  s.packing = mla_take_packing(context, MLA_ENTRYWISE, type, a.local.rows, others, tile);
  for (int slot = 0; slot < mla_min(steps, 2); slot++)
    s.columns[slot] = mla_take_message_buffer(context, a.cols->comm, type, a.local.rows, tile);
  s.row = mla_take_message_buffer(context, vertical, type, tile, others);
  return s;
}

/* Factors tile column k, and gives every rank its rows of the result and a plan for the swaps. */
static mla_view factor_panel(state *s, int64_t k) {
  const mla_matrix a = s->a;
  mla_device *device = mla_device_of(a);
  const mla_tile tile = a.rows->tiles[k];
  const mla_list list = s->panel.swaps;
  mla_set_heights(&s->panel.stack, a.rows, k);
  if (mla_owns(a.cols, k))
    mla_factor_lu_panel(&s->panel, &s->pivots, k, mla_column(a, k));
  if (mla_owns_diagonal(a, k))
    mla_copy(device, mla_diagonal(mla_diagonal_tile(a, k)),
             mla_rows(s->diagonal, tile.origin, tile.size));
  mla_message swaps = {list.device, (size_t)tile.size * sizeof(int64_t),
                       .peer = a.cols->tiles[k].owner};
  mla_broadcast(a.cols->comm, &swaps, 1);
  const mla_view column = mla_share_column(a, k, k, s->columns[k % 2]);
  if (!mla_transfer(device, list.host, list.device, swaps.bytes))
    device->error->disconnected = true;
  else
    mla_plan_shuffle(&s->shuffle, s->pivots.moves,
                     mla_record_swaps(&s->pivots, k, s->panel.stack.heights, list.host));
  return column;
}

/* Swaps the rest of the rows, turns tile row k into U12, and readies -L21 U12. */
static mla_product solve_row(const state *s, int64_t k, mla_view column) {
  const mla_matrix a = s->a;
  mla_device *device = mla_device_of(a);
  const mla_view right = mla_columns(a, k + 1, a.cols->count), a12 = mla_rows_of(right, a.rows, k);
  const int64_t top = mla_held(a.rows, k, k + 1);
  mla_shuffle_rows(&s->shuffle, right);
  if (mla_owns(a.rows, k))
    mla_solve_tile(device, (mla_triangle){true, MLA_UNIT_DIAGONAL}, mla_rows(column, 0, top), a12,
                   s->packing);
  const mla_view u12 = mla_broadcast_view(a.rows->comm, a.rows->tiles[k].owner, a12, s->row);
  return mla_pack(device, -1, mla_rows(column, top, column.rows - top), mla_adjoint(u12),
                  s->packing);
}

static void share_findings(const state *s, int32_t *order) {
  mla_device *device = mla_device_of(s->a);
  const mla_view first = mla_rows(s->diagonal, 0, 1);
  mla_sum_view(s->a.rows->comm, s->diagonal);
  mla_sum_view(s->a.cols->comm, s->diagonal);
  if (s->pivots.odd)
    mla_combine(device, -1, first, 0, first, MLA_ALL);
  mla_transfer(device, order, s->pivots.order, (size_t)s->a.rows->size * sizeof *order);
}

void mla_lu(mla_matrix a, int32_t *order, void *diagonal, mla_context context) {
  const int64_t steps = mla_min(a.rows->count, a.cols->count);
  state s = take_state(&context, a, steps);
  mla_device *device = mla_device_of(a);
  s.diagonal = mla_dense(diagonal, a.local.type, mla_min(a.rows->size, a.cols->size), 1, true);
  mla_zero(device, s.diagonal, MLA_ALL);
  mla_reset_pivots(&s.pivots);

  mla_strip rest, next;
  for (int64_t k = 0; k < steps && mla_connected(device); k++) {
    mla_elimination_step("LU", a, 1, mla_max(k - 1, 0));
    mla_range_begin("panel");
    const mla_view column = factor_panel(&s, k);
    mla_range_end();
    mla_join_streams(device);
    if (!mla_connected(device))
      return;
    mla_range_begin("update");
    mla_product product = solve_row(&s, k, column);
    product.beside_pivoting = true;
    const mla_view a22 = mla_trailing(a, k + 1);
    const int64_t ahead = k + 1 < steps ? mla_held(a.cols, k + 1, k + 2) : 0;
    mla_join_streams(device);
    mla_update_columns(device, MLA_BACKGROUND, a22, product, ahead, a22.cols, &rest);
    mla_update_columns(device, MLA_FOREGROUND, a22, product, 0, ahead, &next);
    mla_shuffle_rows(&s.shuffle, mla_columns(a, 0, k));
    mla_range_end();
  }
  mla_join_streams(device);
  share_findings(&s, order);
}
