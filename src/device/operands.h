/* What device operations take and keep, beyond views. Shared with the CUDA kernels. */
#pragma once

#include "base/view.h"

/* How accurate a product must be. A device that multiplies in a narrower type does more to guard
 * the range at each level. */
typedef enum mla_accuracy {
  /* Relative to the norms of A's row and of B's row. Enough for Cholesky, QR and A A^H. */
  MLA_NORMWISE,
  /* The same, under any scaling A D and B D^-1. */
  MLA_BALANCED,
  /* Relative to |A| |B|^H, as in the type's own arithmetic. */
  MLA_ENTRYWISE,
  /* No worse than the type's own arithmetic. The host waits to learn which to use. */
  MLA_AS_NATIVE
} mla_accuracy;

/* The factors of an update C += alpha A B^H, made ready once and used for many parts of C.
 * An update may read the views too, but for a packed MLA_NORMWISE one only in the foreground. */
typedef struct mla_product {
  double alpha;
  mla_view a, b;
  void *packed; /* both factors in the device's own format, or NULL if it reads the views */
  mla_accuracy accuracy;
  bool first_columns_last; /* in sums that truncate, which is better where those are the largest */
  const struct mla_arithmetic *arithmetic; /* whose format that is */
  /* For each row of A and of B, in device memory, its largest norm in earlier updates of the same
   * entries, which packing keeps up. A normwise error need only be small beside those. Or NULL. */
  double *peaks[2];
  bool beside_pivoting; /* whether the foreground factors a panel of LU meanwhile */
} mla_product;

typedef enum mla_diagonal_kind {
  MLA_ANY_DIAGONAL,
  MLA_POSITIVE_DIAGONAL,
  MLA_UNIT_DIAGONAL /* not read */
} mla_diagonal_kind;

typedef struct mla_triangle {
  bool lower;
  mla_diagonal_kind diagonal;
} mla_triangle;

typedef enum mla_factorization {
  MLA_CHOLESKY,
  MLA_LU,
  MLA_QR,
  MLA_FACTORIZATION_COUNT
} mla_factorization;

/* The largest panel that a routine will give the device to factor. */
typedef struct mla_panel_size {
  mla_factorization kind;
  meshla_type type;
  int64_t rows, cols;
} mla_panel_size;

/* Columns [col, col + cols) of C, from `row` down. A triangular strip starts with a square of which
 * only the lower triangle belongs to it, and there A's rows equal B's. A list of strips is a
 * staircase: each begins where the last one's columns end, and no higher than its square ends. */
typedef struct mla_strip {
  int64_t row, col, cols;
  bool triangular;
} mla_strip;

/* What a factorization found. It lives in device memory, so that the host never waits for it.
 * All zeros to begin with; ranks combine `failure` by maximum and `log_diagonal` by sum. */
typedef struct mla_factor_info {
  int64_t failure;
  double log_diagonal;
} mla_factor_info;

/* Room for that and for what mla_conclude makes of it. */
typedef struct mla_outcome {
  mla_factor_info factor_info;
  double log_determinant;
  int32_t info;
} mla_outcome;

/* Earlier steps get larger codes, then lower rows. Steps count from 1, and 0 is a check of the
 * input. Macros, to serve the host and the GPU alike. */
#define MLA_FAILURE(step, row) ((int64_t)(INT32_MAX - (step)) << 32 | (int64_t)(INT32_MAX - (row)))
#define MLA_FAILURE_INFO(failure) ((failure) ? INT32_MAX - (int32_t)((failure) & INT32_MAX) + 1 : 0)

/* Where a diagonal tile stands: at which step of the elimination, and at which row of the input. */
typedef struct mla_pivot_place {
  int64_t step, row;
} mla_pivot_place;

/* Noise that is uniform in [-1/2, 1/2), as a hash of a seed and an entry's place. Macros, to serve
 * the host and the GPU alike. */
#define MLA_FOLD_BITS(x, by) ((x) ^ (x) >> (by))
#define MLA_STIR(x)                                                                                \
  MLA_FOLD_BITS(MLA_FOLD_BITS((uint32_t)(x) * 0x9E3779B1U + 1, 15) * 0x85EBCA6BU, 13)
#define MLA_UNIFORM(bits) ((double)((bits) >> 8) / 16777216 - 0.5)
