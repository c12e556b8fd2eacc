/* Eigenvalues, and the one step of the polar iteration that the other routines cannot make. */
#include "dist/mirror.h"
#include "dist/relayout.h"
#include "linalg/eigh.h"
#include "linalg/product.h"
#include "linalg/qr.h"
#include "sharded/routines.h"

/* (a, values), or (a, values, K vectors from number N on). Without the third, a's memory gets all
 * vectors, or none if K is 0. */
void mla_sharded_eigh(const mla_sharded_call *call, mla_workspace workspace) {
  const mla_dimension *d = call->problem.dimensions;
  const mla_matrix a = mla_as_blocked(call, 0);
  const int64_t source = call->problem.source;
  if (source == MLA_FROM_UPPER || source == MLA_AVERAGE)
    mla_mirror_lower(mla_matrix_transpose(a), source == MLA_AVERAGE ? 0.5 : 1, workspace);
  mla_complete_hermitian(a, workspace);

  mla_eigenproblem p = {.values = call->operands[1], .first = d[MLA_N].size, .depth = d[MLA_K].tile};
  p.a = mla_relayout(a, &call->factor[MLA_ROWS], &call->factor[MLA_COLS], workspace);
  p.vectors = call->problem.routine == MLA_EIGH_SOME ? mla_as_blocked(call, 2) : a;
  p.vectors.cols = &call->blocked[MLA_K][MLA_COLS];
  mla_eigh(&call->comms->all, mla_engine_of(call), p, workspace);
}

/* (top, bottom): top becomes Q1 Q2^H, where [top; bottom] = [Q1; Q2] R.
 *
 * That is a block of the projector on the columns' span, so the order of the columns does not
 * matter, and that of each half's rows carries over. The blocks are read as dealt, and stay put. */
void mla_sharded_projector(const mla_sharded_call *call, mla_workspace workspace) {
  const bool running = !mla_measuring(&workspace);
  mla_device *device = call->comms->all.device;
  const mla_matrix top = mla_as_blocked(call, 0);
  const mla_view half = top.local;
  const int64_t n = top.rows->size, tile = call->factor[MLA_COLS].widest;
  const mla_view stack = mla_dense(mla_take_entries(&workspace, half.type, 2 * half.rows * half.cols),
                                   half.type, 2 * half.rows, half.cols, true);
  const mla_matrix q1 = {mla_rows(stack, 0, half.rows), top.rows, top.cols};
  const mla_matrix q2 = {mla_rows(stack, half.rows, half.rows), top.rows, top.cols};
  /* The two halves differ in size by many orders of magnitude, and both count. */
  const mla_qr_factors f = {
      {stack, &call->second[MLA_ROWS], &call->factor[MLA_COLS]},
      mla_dense(mla_take_entries(&workspace, half.type, n * tile), half.type, n, tile, true),
      mla_engine_of(call),
      MLA_ENTRYWISE};
  if (running) {
    mla_copy(device, half, q1.local);
    mla_copy(device, mla_as_blocked(call, 1).local, q2.local);
    mla_zero(device, half, MLA_ALL);
  }
  mla_qr(f, workspace);
  mla_form_q_in_place(f, workspace);
  mla_add_product(f.engine, q1, q2, top, false, workspace);
}
