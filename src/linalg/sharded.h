/* The positive-definite routines on JAX's layout: one row-major block on each rank. */
#ifndef MLA_LINALG_SHARDED_H
#define MLA_LINALG_SHARDED_H

#include "dist/job.h"
#include "dist/matrix.h"

/* These two lists and the problem are repeated in python/meshla/_problem.py. */
typedef enum mla_sharded_routine {
  MLA_FACTOR,         /* the factor of P A P^T, for the last two routines */
  MLA_CHOLESKY_LOWER, /* the factor of A itself, laid out as A was */
  MLA_CHOLESKY_UPPER,
  MLA_SOLVE,
  MLA_WHITEN,
  MLA_SHARDED_ROUTINE_COUNT
} mla_sharded_routine;

/* Which entries define the Hermitian matrix. */
typedef enum mla_source { MLA_FULL, MLA_FROM_LOWER, MLA_FROM_UPPER, MLA_AVERAGE } mla_source;

/* All that is known when a call is traced. It travels as an array of integers. */
typedef struct mla_sharded_problem {
  int64_t routine, type, grid_rows, grid_cols;
  int64_t size, padded, tile;
  int64_t source, precision;
  int64_t local_sides, replicated_sides;
} mla_sharded_problem;

typedef struct mla_sharded_call {
  mla_sharded_problem problem;
  const mla_device_ops *backend;
  const mla_grid_comms *comms;
  mla_layout rows[MLA_ARRANGEMENT_COUNT], cols[MLA_ARRANGEMENT_COUNT];
  void *a, *b;
  int32_t *info;
  void *log_determinant;
} mla_sharded_call;

bool mla_sharded_check(mla_sharded_problem problem, mla_error *error);

static inline bool mla_sharded_factors(mla_sharded_problem problem) {
  return problem.routine < MLA_SOLVE;
}

/* Builds the call's layouts, which mla_sharded_release frees whether or not that worked. */
mla_job mla_sharded_job(mla_sharded_call *call, mla_error *error);
void mla_sharded_release(mla_sharded_call *call);

#endif
