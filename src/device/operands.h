/* What device operations take and keep, beyond views. Shared with the CUDA kernels. */
#ifndef MLA_DEVICE_OPERANDS_H
#define MLA_DEVICE_OPERANDS_H

#include "base/view.h"

/* The factors of an update C -= A B^H, made ready once and used for many parts of C. */
typedef struct mla_product {
  mla_view a, b;
  void *packed; /* both factors in the device's own format, or NULL if it reads the views */
} mla_product;

/* Columns [col, col + cols) of C, from `row` down. A triangular strip starts with a square of which
 * only the lower triangle belongs to it, and there A's rows equal B's. A list of strips is a
 * staircase: each begins where the last one's columns end, and no higher than its square ends. */
typedef struct mla_strip {
  int64_t row, col, cols;
  bool triangular;
} mla_strip;

/* What a factorization found. It lives in device memory, so that the host never waits for it.
 * All zeros to begin with; ranks combine `failure` by maximum and `log_diagonal` by sum. */
typedef struct mla_verdict {
  int64_t failure;
  double log_diagonal;
} mla_verdict;

/* Earlier steps get larger codes, then lower rows. Steps count from 1, and 0 is a check of the
 * input. Macros, to serve the host and the GPU alike. */
#define MLA_FAILURE(step, row) ((int64_t)(INT32_MAX - (step)) << 32 | (int64_t)(INT32_MAX - (row)))
#define MLA_FAILURE_INFO(failure) ((failure) ? INT32_MAX - (int32_t)((failure) & INT32_MAX) + 1 : 0)

/* Where a diagonal tile stands: at which step of the elimination, and at which row of the input. */
typedef struct mla_pivot_place {
  int64_t step, row;
} mla_pivot_place;

#endif
