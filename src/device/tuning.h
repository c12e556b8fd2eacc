/* The sizes that suit a device. They are a table and never a timing, so results repeat to the bit.
 * linalg/tiles.c turns them into each routine's tile size. */
#pragma once

#include "base/view.h"

/* A tile starts at the largest, and is halved for a small matrix. */
typedef struct mla_tile_range {
  int64_t largest, smallest;
} mla_tile_range;

/* With no peers to balance, a matrix up to `whole` is one tile, and a larger one has `tile`. */
typedef struct mla_lone_tile {
  int64_t whole, tile;
} mla_lone_tile;

/* A panel with at least `rows` rows, and `aspect` times as many as columns. Zeros mean none. */
typedef struct mla_tall_rule {
  int64_t rows, aspect;
} mla_tall_rule;

/* Between whole routines. Python reads these, in this order, as a list of integers. */
typedef struct mla_choices {
  /* Whether one rank factors an upper triangle where it lies, or transposes it first. */
  int64_t factors_upper;
  /* Below these sizes, for at most half of the vectors and for more, one rank does better with its
   * vendor's eigensolver. */
  int64_t vendor_eigh_below[2];
  int64_t vendor_svd_below;
  /* A batch on one rank goes to its vendor's batched routines if no dimension of a member exceeds
   * `most`, nor `per_member` times the number of members. Products and solves with a triangle take
   * the second `most`. */
  struct {
    int64_t most[2], per_member;
  } vendor_batches;
  /* Below these sizes JAX's own routines are the faster: Cholesky and LU, the polar decomposition
   * of one matrix and of a batch, QR of one matrix, and a real product. */
  int64_t vendor_factors_below, vendor_polar_below[2];
  int64_t vendor_qr_below[MLA_TYPE_COUNT], vendor_real_gemm_below;
  int64_t vendor_qr_from;
  /* The sizes at which one rank takes a single-precision SVD from A^H A in double precision. */
  int64_t gram_svd_from, gram_svd_below;
} mla_choices;

typedef struct mla_tuning {
  mla_tile_range update, qr, back_transform;
  mla_lone_tile alone, cholesky_alone[MLA_TYPE_COUNT]; /* zeros mean the entry before */
  int64_t halved_lu_below; /* the size below which `alone`'s tile is halved, in single precision */
  int64_t most_panel_entries;     /* on one rank, in Cholesky */
  int64_t most_collected_entries; /* of LU's panel, from several ranks */
  mla_tall_rule tall_qr;          /* which is factored by products */
  /* The least work of one rank between two comparisons of outcomes. */
  double flops_between_checks;
  mla_choices choices;
} mla_tuning;
