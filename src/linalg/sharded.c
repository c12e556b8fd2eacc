#include "linalg/sharded.h"

#include "dist/mirror.h"
#include "dist/relayout.h"
#include "linalg/cholesky.h"
#include "linalg/substitution.h"

static int64_t segments(mla_sharded_problem problem) {
  int64_t multiple = problem.grid_rows;
  while (multiple % problem.grid_cols != 0)
    multiple += problem.grid_rows;
  return multiple;
}

static bool within(int64_t value, int64_t lowest, int64_t highest) {
  return lowest <= value && value <= highest;
}

bool mla_sharded_check(mla_sharded_problem p, mla_error *error) {
  const int64_t most = INT32_MAX - 1;
  const bool valid = within(p.routine, 0, MLA_SHARDED_ROUTINE_COUNT - 1) &&
                     within(p.type, 0, MLA_TYPE_COUNT - 1) && within(p.grid_rows, 1, most) &&
                     within(p.grid_cols, 1, most / p.grid_rows) && within(p.size, 0, most) &&
                     within(p.padded, p.size, most) && p.padded % segments(p) == 0 &&
                     within(p.tile, 1, most) && within(p.source, MLA_FULL, MLA_AVERAGE) &&
                     within(p.local_sides, 0, most);
  return valid ||
         mla_fail(error, MESHLA_ERROR_ARGUMENT,
                  "the call's description is not valid. Each dimension must be below 2^31");
}

static mla_matrix matrix(const mla_sharded_call *call, mla_arrangement arrangement) {
  const mla_sharded_problem p = call->problem;
  const mla_layout *rows = &call->rows[arrangement], *cols = &call->cols[arrangement];
  const mla_view block =
      mla_dense(call->a, (meshla_type)p.type, p.padded / p.grid_rows, p.padded / p.grid_cols, true);
  return (mla_matrix){mla_block(block, 0, 0, mla_extent(rows), mla_extent(cols)), rows, cols};
}

/* Fills in the triangle that the factorization will read. In A's own order that is the lower one;
 * an interleaved order takes entries from both. */
static void complete(mla_matrix a, mla_sharded_problem p, mla_workspace workspace) {
  const bool reads_upper = p.routine == MLA_FACTOR && segments(p) > 1;
  if (p.source == MLA_FROM_UPPER || p.source == MLA_AVERAGE)
    mla_mirror_lower(mla_matrix_transpose(a), p.source == MLA_AVERAGE ? 0.5 : 1, workspace);
  if ((p.source == MLA_FROM_LOWER || p.source == MLA_AVERAGE) && reads_upper)
    mla_mirror_lower(a, 1, workspace);
}

static void factor(const void *arguments, mla_workspace workspace) {
  const mla_sharded_call *call = arguments;
  const mla_sharded_problem p = call->problem;
  const mla_comm *all = &call->comms->all;
  const bool running = !mla_measuring(&workspace);
  const mla_arrangement order = p.routine == MLA_FACTOR ? MLA_INTERLEAVED : MLA_DEALT;
  const mla_matrix a = matrix(call, MLA_BLOCKED);
  mla_verdict *verdict = mla_take(&workspace, MLA_DEVICE_MEMORY, 1, sizeof *verdict);

  if (running)
    mla_reset_verdict(all->device, verdict);
  /* Which half is read depends on the grid; whether a NaN is noticed must not. */
  if (running && p.source == MLA_FULL)
    mla_check_finite(all->device, a.local, a.rows->comm->rank * (p.padded / p.grid_rows),
                     a.cols->comm->rank * (p.padded / p.grid_cols), verdict);
  complete(a, p, workspace);
  const mla_matrix l = mla_relayout(a, &call->rows[order], &call->cols[order], workspace);
  mla_cholesky(all, call->backend, l, (meshla_precision)p.precision, verdict, workspace);
  if (running)
    mla_conclude(all->device, verdict, l.local, call->info, call->log_determinant);
  if (p.routine == MLA_FACTOR)
    return;

  const bool upper = p.routine == MLA_CHOLESKY_UPPER;
  if (upper)
    mla_mirror_lower(l, 1, workspace);
  if (running)
    mla_zero_strictly_upper(upper ? mla_matrix_transpose(l) : l);
  mla_relayout(l, a.rows, a.cols, workspace);
}

static void solve(const void *arguments, mla_workspace workspace) {
  const mla_sharded_call *call = arguments;
  const mla_sharded_problem p = call->problem;
  const mla_matrix l = matrix(call, MLA_INTERLEAVED);
  const mla_sides b = {mla_dense(call->b, l.local.type, l.local.rows, p.local_sides, true),
                       p.replicated_sides};
  mla_relayout_rows(b.local, &call->rows[MLA_BLOCKED], l.rows, workspace);
  mla_solve_lower(l, b, workspace);
  if (p.routine == MLA_SOLVE)
    mla_solve_lower_adjoint(l, b, workspace);
  mla_relayout_rows(b.local, l.rows, &call->rows[MLA_BLOCKED], workspace);
}

mla_job mla_sharded_job(mla_sharded_call *call, mla_error *error) {
  const mla_sharded_problem p = call->problem;
  const mla_blocking blocking = {p.size, p.padded, segments(p), p.tile};
  for (int i = 0; i < MLA_ARRANGEMENT_COUNT; i++) {
    mla_layout_sharded(&call->rows[i], &call->comms->vertical, blocking, (mla_arrangement)i, error);
    mla_layout_sharded(&call->cols[i], &call->comms->horizontal, blocking, (mla_arrangement)i,
                       error);
  }
  const bool factors = mla_sharded_factors(p);
  return (mla_job){factors ? factor : solve, call, mla_fingerprint("sharded", &p, sizeof p),
                   (meshla_type)p.type, factors ? call->rows[MLA_BLOCKED].widest : 0};
}

void mla_sharded_release(mla_sharded_call *call) {
  for (int i = 0; i < MLA_ARRANGEMENT_COUNT; i++) {
    mla_layout_destroy(&call->rows[i]);
    mla_layout_destroy(&call->cols[i]);
  }
}
