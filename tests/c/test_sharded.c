/* The routines behind the JAX interface, in a workspace of exactly the size that JAX is told. */
#include "harness.h"
#include "reference.h"
#include "xla/linalg.h"

#include <math.h>
#include <stdlib.h>

typedef struct arguments {
  mla_sharded_problem problem;
  reference reference;
} arguments;

typedef struct findings {
  double log_determinant;
  int32_t info;
} findings;

static findings run(const test_rank *me, mla_sharded_problem p, mla_view a, mla_view b) {
  mla_error error = {0};
  int64_t bytes = 0;
  CHECK_OK(meshla_private_workspace_bytes(test_device, &p, &bytes));
  const mla_view garbage = make_matrix(MESHLA_FLOAT32, bytes / 4, 1, true);
  void *workspace = to_device(garbage.data, (size_t)bytes);
  findings found = {0, -1}, *there = to_device(&found, sizeof found);

  mla_grid_comms comms = me->grid->comms;
  mla_device *device = me->grid->backend->open(NULL, &error);
  comms.all.device = comms.vertical.device = comms.horizontal.device = device;
  mla_sharded_call call = {.problem = p,
                           .backend = device->ops,
                           .comms = &comms,
                           .a = to_device(a.data, mla_view_bytes(a)),
                           .b = to_device(b.data, mla_view_bytes(b)),
                           .info = &there->info,
                           .log_determinant = &there->log_determinant};
  mla_job_run(&comms.all, mla_sharded_job(&call, &error), workspace, (size_t)bytes);
  mla_sharded_release(&call);
  device->ops->close(device);
  CHECK_OK(mla_publish(&error));

  from_device(a.data, call.a, mla_view_bytes(a));
  from_device(b.data, call.b, mla_view_bytes(b));
  from_device(&found, there, sizeof found);
  from_device(garbage.data, workspace, (size_t)bytes);
  free(garbage.data);
  return found;
}

/* A rank's block, with its corner in the whole matrix. Its padding is NaN. */
typedef struct block {
  mla_view view;
  int64_t top, left, rows, cols;
} block;

static block take_block(const reference *r, const double complex *whole, int64_t width, int64_t top,
                        int64_t left, int64_t rows, int64_t cols) {
  const block b = {make_matrix(r->type, rows, cols, true), top, left,
                   mla_max(0, mla_min(rows, r->n - top)), mla_max(0, mla_min(cols, width - left))};
  for (int64_t k = 0; k < b.rows * b.cols; k++)
    set(b.view, k / b.cols, k % b.cols, whole[(top + k / b.cols) * width + left + k % b.cols]);
  return b;
}

static void expect(const reference *r, block b,
                   double complex (*truth)(const reference *, int64_t, int64_t)) {
  int64_t wrong = 0;
  for (int64_t k = 0; k < b.rows * b.cols; k++) {
    const int64_t i = k / b.cols, j = k % b.cols;
    wrong += !is_close(r, get(b.view, i, j), truth(r, b.top + i, b.left + j));
  }
  CHECK(wrong == 0);
  free(b.view.data);
}

static double complex true_u(const reference *r, int64_t i, int64_t j) {
  return conj(true_l(r, j, i));
}

static void check_findings(const reference *r, findings found) {
  double expected = 0;
  for (int64_t i = 0; i < r->n; i++)
    expected += 2 * log(creal(true_l(r, i, i)));
  const mla_view value = mla_dense(&found.log_determinant, mla_real_type(r->type), 1, 1, true);
  CHECK(found.info == 0 && is_close(r, get(value, 0, 0) / expected, 1));
}

static void all_routines(const test_rank *me) {
  const arguments *given = me->arguments;
  const reference *r = &given->reference;
  mla_sharded_problem p = given->problem;
  const int64_t rows = p.padded / p.grid_rows, cols = p.padded / p.grid_cols;
  const int64_t top = me->rank / me->cols * rows, col = me->rank % me->cols;

  for (p.routine = MLA_FACTOR; p.routine <= MLA_CHOLESKY_UPPER; p.routine++) {
    const block a = take_block(r, r->a, r->n, top, col * cols, rows, cols);
    check_findings(r, run(me, p, a.view, mla_dense(&p, r->type, 0, 0, true)));
    if (p.routine != MLA_FACTOR) {
      expect(r, a, p.routine == MLA_CHOLESKY_LOWER ? true_l : true_u);
      continue;
    }
    for (int replicated = 0; replicated < 2; replicated++) {
      mla_sharded_problem solve = p;
      solve.routine = MLA_SOLVE;
      solve.replicated_sides = replicated;
      solve.local_sides = replicated ? r->sides : r->sides / p.grid_cols;
      const block b = take_block(r, r->b, r->sides, top, replicated ? 0 : col * solve.local_sides,
                                 rows, solve.local_sides);
      run(me, solve, a.view, b.view);
      expect(r, b, true_x);
    }
    free(a.view.data);
  }
}

void test_sharded(void) {
  const int64_t cases[][5] = {/* grid rows and columns, size, padded size, tile */
                              {1, 1, 50, 50, 16},   {2, 2, 421, 422, 70}, {2, 3, 97, 102, 5},
                              {4, 1, 150, 152, 16}, {1, 3, 2, 3, 4},      {3, 2, 7, 12, 1}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    for (int type = 0; type < MLA_TYPE_COUNT; type++) {
      const int64_t *c = cases[i];
      const arguments given = {{.type = type,
                                .grid_rows = c[0],
                                .grid_cols = c[1],
                                .size = c[2],
                                .padded = c[3],
                                .tile = c[4],
                                .source = ((int)i + type) % (MLA_AVERAGE + 1)},
                               make_reference((meshla_type)type, c[2], 2 * c[1])};
      run_ranks((int)c[0], (int)c[1], MESHLA_ROW_MAJOR, all_routines, &given);
      free_reference(given.reference);
    }
  }
}
