#include "device/blas.h"

mla_scalar mla_scalar_of(meshla_type type, double value) {
  if (mla_is_single(type))
    return (mla_scalar){.narrow = {(float)value, 0}};
  return (mla_scalar){.wide = {value, 0}};
}

static mla_blas_matrix operand(mla_blas blas, mla_view v) {
  if (v.conjugated && !v.row_major)
    mla_fail(blas.error, MESHLA_ERROR_ARGUMENT, "internal: BLAS cannot conjugate this operand");
  const mla_blas_op transposed = v.conjugated ? MLA_ADJOINT : MLA_TRANSPOSED;
  return (mla_blas_matrix){v.data, (int)v.stride, v.row_major ? transposed : MLA_AS_IS};
}

static mla_blas_matrix column_vector(mla_view v) {
  return (mla_blas_matrix){v.data, (int)mla_row_step(v), MLA_AS_IS};
}

/* The vector routines are much faster, where they can express the operation. */
static bool suits_vector_routine(mla_view matrix, mla_view vector) {
  return vector.cols == 1 && !vector.conjugated && (matrix.row_major || !matrix.conjugated);
}

static void issue(mla_blas blas, mla_blas_routine *routine, const mla_blas_call *call) {
  if (mla_ok(blas.error))
    routine(blas.context, call);
}

void mla_blas_gemm(mla_blas blas, double alpha, mla_view a, mla_view b, double beta, mla_view c) {
  if (mla_is_empty(c))
    return;
  if (c.rows == 1 && c.cols > 1) {
    mla_blas_gemm(blas, alpha, mla_transpose(b), mla_transpose(a), beta, mla_transpose(c));
    return;
  }
  mla_blas_call call = {
      .type = c.type, .alpha = mla_scalar_of(c.type, alpha), .beta = mla_scalar_of(c.type, beta)};
  if (suits_vector_routine(a, b)) {
    call.m = (int)(a.row_major ? a.cols : a.rows);
    call.n = (int)(a.row_major ? a.rows : a.cols);
    call.a = operand(blas, a);
    call.b = column_vector(b);
    call.c = column_vector(c);
    issue(blas, blas.routines->gemv, &call);
    return;
  }
  const mla_view result = c.row_major ? mla_transpose(c) : c;
  call.m = (int)result.rows;
  call.n = (int)result.cols;
  call.k = (int)a.cols;
  call.a = operand(blas, c.row_major ? mla_transpose(b) : a);
  call.b = operand(blas, c.row_major ? mla_transpose(a) : b);
  call.c = operand(blas, result);
  issue(blas, blas.routines->gemm, &call);
}

void mla_blas_trsm(mla_blas blas, mla_triangle triangle, mla_view t, mla_view b) {
  const bool vector = suits_vector_routine(t, b);
  mla_blas_call call = {.type = b.type, .alpha = mla_scalar_of(b.type, 1), .left = true};
  call.unit = triangle.diagonal == MLA_UNIT_DIAGONAL;
  /* BLAS names the triangle as it is stored. */
  call.lower = triangle.lower != t.row_major;
  if (b.row_major && !vector) {
    t = mla_transpose(t);
    b = mla_transpose(b);
    call.left = false;
  }
  call.m = (int)b.rows;
  call.n = (int)b.cols;
  call.a = operand(blas, t);
  call.c = vector ? column_vector(b) : operand(blas, b);
  issue(blas, vector ? blas.routines->trsv : blas.routines->trsm, &call);
}

/* The lower triangle of C += alpha A A^H. */
static void herk(mla_blas blas, double alpha, mla_view a, mla_view c) {
  const mla_blas_call call = {
      .type = c.type,
      .n = (int)c.rows,
      .k = (int)a.cols,
      .alpha = mla_scalar_of(c.type, alpha),
      .beta = mla_scalar_of(c.type, 1),
      .a = operand(blas, c.row_major ? mla_conjugate(a) : a),
      .c = operand(blas, c.row_major ? mla_transpose(c) : c),
      .lower = !c.row_major,
  };
  issue(blas, blas.routines->herk, &call);
}

static void update_rectangle(mla_blas blas, mla_view c, mla_product product, int64_t top,
                             int64_t left, int64_t right) {
  const int64_t rows = c.rows - top, cols = right - left;
  mla_blas_gemm(blas, product.alpha, mla_rows(product.a, top, rows),
                mla_adjoint(mla_rows(product.b, left, cols)), 1,
                mla_block(c, top, left, rows, cols));
}

/* Halving the staircase puts most of its area into a few large products. */
void mla_blas_update(mla_blas blas, mla_view c, mla_product product, const mla_strip *strips,
                     int64_t count) {
  const mla_strip first = strips[0];
  if (count == 1) {
    const int64_t square = first.triangular ? first.cols : 0;
    if (square > 0)
      herk(blas, product.alpha, mla_rows(product.a, first.row, square),
           mla_block(c, first.row, first.col, square, square));
    update_rectangle(blas, c, product, first.row + square, first.col, first.col + first.cols);
    return;
  }
  const int64_t half = count / 2;
  const mla_strip middle = strips[half];
  mla_blas_update(blas, mla_rows(c, 0, middle.row), product, strips, half);
  update_rectangle(blas, c, product, middle.row, first.col, middle.col);
  mla_blas_update(blas, c, product, strips + half, count - half);
}
