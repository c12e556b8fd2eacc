#include "linalg/cholesky.h"
#include "dist/mirror.h"
#include "dist/relayout.h"
#include "linalg/inverse.h"
#include "sharded/routines.h"

/* Fills in the triangle that the factorization will read. In A's own order that is the lower one;
 * an interleaved order takes entries from both. */
static void complete(const mla_sharded_call *call, mla_matrix a, mla_workspace workspace) {
  const int64_t source = call->problem.source;
  const bool reads_upper = call->problem.routine == MLA_CHO_FACTOR && call->comms->all.size > 1;
  if (source == MLA_FROM_UPPER || source == MLA_AVERAGE)
    mla_mirror_lower(mla_matrix_transpose(a), source == MLA_AVERAGE ? 0.5 : 1, workspace);
  if ((source == MLA_FROM_LOWER || source == MLA_AVERAGE) && reads_upper)
    mla_mirror_lower(a, 1, workspace);
}

static void own_cholesky(const mla_sharded_call *call, mla_matrix a, mla_verdict *verdict,
                         mla_workspace workspace) {
  mla_cholesky(&call->comms->all, mla_engine_of(call), a, verdict, workspace);
}

/* (a, info, log determinant) */
void mla_sharded_cholesky(const mla_sharded_call *call, mla_workspace workspace) {
  mla_sharded_cholesky_by(own_cholesky, call, workspace);
}

void mla_sharded_cholesky_by(mla_cholesky_function *factor, const mla_sharded_call *call,
                             mla_workspace workspace) {
  const mla_comm *all = &call->comms->all;
  const bool running = !mla_measuring(&workspace);
  const mla_matrix a = mla_as_blocked(call, 0);
  const mla_view block = mla_whole_block(call, 0);
  mla_verdict *verdict = mla_take(&workspace, MLA_DEVICE_MEMORY, 1, sizeof *verdict);

  if (running)
    mla_reset_verdict(all->device, verdict);
  /* Which half is read depends on the grid; whether a NaN is noticed must not. */
  if (running && call->problem.source == MLA_FULL)
    mla_check_finite(all->device, a.local, a.rows->comm->rank * block.rows,
                     a.cols->comm->rank * block.cols, verdict);
  complete(call, a, workspace);
  const mla_matrix l = mla_relayout(a, &call->factor[MLA_ROWS], &call->factor[MLA_COLS], workspace);
  factor(call, l, verdict, workspace);
  if (running)
    mla_conclude(all->device, verdict, l.local, call->operands[1], call->operands[2]);
  if (call->problem.routine == MLA_CHO_FACTOR)
    return;

  const bool upper = mla_has(call, MLA_OPTION_UPPER);
  if (upper)
    mla_mirror_lower(l, 1, workspace);
  if (running)
    mla_zero_strictly_upper(upper ? mla_matrix_transpose(l) : l);
  mla_relayout(l, a.rows, a.cols, workspace);
}

/* (b, factor) */
void mla_sharded_cho_solve(const mla_sharded_call *call, mla_workspace workspace) {
  const mla_triangular l = mla_cholesky_triangle(mla_engine_of(call), mla_as_factor(call, 1));
  const mla_sweep sweeps[] = {{l, false}, {l, true}};
  const bool half = mla_has(call, MLA_OPTION_HALF);
  mla_solve_sides(call, sweeps + (half && mla_has(call, MLA_OPTION_ADJOINT)), half ? 1 : 2,
                  workspace);
}

/* (factor) */
void mla_sharded_cho_invert(const mla_sharded_call *call, mla_workspace workspace) {
  const mla_matrix l = mla_as_factor(call, 0), a = mla_as_blocked(call, 0);
  mla_invert(mla_engine_of(call), l, true, workspace);
  mla_complete_hermitian(l, workspace);
  mla_relayout(l, a.rows, a.cols, workspace);
}
