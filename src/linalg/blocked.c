#include "linalg/blocked.h"

/* With fewer columns than this, a product or a solve is bound by reading the other operand. */
enum { FEW = 32 };

static mla_packing take(mla_context *context, mla_product_size s) {
  const mla_arithmetic *fast = context->device->ops->arithmetics[s.type][context->precision];
  mla_packing p = {NULL,
                   s.accuracy,
                   mla_max(s.a_rows, s.b_rows),
                   mla_min(s.a_rows, s.b_rows),
                   s.depth,
                   .arithmetic = fast,
                   .same = s.same};
  if (!fast || p.shorter == 0 || mla_min(p.shorter, s.depth) < fast->least_size)
    return p;
  const mla_product_size swapped = {s.type, s.accuracy, s.b_rows, s.a_rows, s.depth, s.same};
  const int64_t bytes =
      mla_max((int64_t)fast->packed_bytes(s), (int64_t)fast->packed_bytes(swapped));
  const int64_t result_bytes = s.a_rows * s.b_rows * mla_type_bytes(s.type);
  if (fast->most_bytes &&
      context->packed_bytes + bytes > mla_max(fast->most_bytes, result_bytes / 8))
    return p;
  context->packed_bytes += bytes;
  p.buffer = mla_take(context, MLA_DEVICE_MEMORY, bytes, 1);
  return p;
}

mla_packing mla_take_packing(mla_context *context, mla_accuracy accuracy, meshla_type type,
                             int64_t rows, int64_t cols, int64_t depth) {
  return take(context, (mla_product_size){type, accuracy, rows, cols, depth, false});
}

mla_packing mla_take_gram_packing(mla_context *context, meshla_type type, int64_t rows,
                                  int64_t depth) {
  return take(context, (mla_product_size){type, MLA_NORMWISE, rows, rows, depth, true});
}

/* Checked on every device, so that a CPU finds the mistakes that would harm a GPU. */
static bool fits(mla_device *device, mla_product_size s, mla_packing p) {
  return (mla_max(s.a_rows, s.b_rows) <= p.longer && mla_min(s.a_rows, s.b_rows) <= p.shorter &&
          s.depth <= p.depth && (s.same || !p.same)) ||
         mla_fail(device->error, MESHLA_ERROR_ARGUMENT, "internal: no room to pack a product");
}

static bool pays(const mla_device *device, mla_product_size s, mla_packing p) {
  return p.buffer && mla_ok(device->error) &&
         mla_min(mla_min(s.a_rows, s.b_rows), s.depth) >= p.arithmetic->least_size &&
         (!p.arithmetic->pays || p.arithmetic->pays(device, s));
}

mla_product mla_pack(mla_device *device, double alpha, mla_view a, mla_view b,
                     mla_packing packing) {
  mla_product product = {alpha,
                         a,
                         b,
                         packing.buffer,
                         packing.accuracy,
                         packing.first_columns_last,
                         packing.arithmetic,
                         .peaks = {packing.peaks[0], packing.peaks[1]}};
  const mla_product_size size = mla_size_of_product(product);
  if (mla_is_empty(a) || mla_is_empty(b) || !fits(device, size, packing) ||
      !pays(device, size, packing) || !packing.arithmetic->pack(device, product))
    product.packed = NULL;
  return product;
}

void mla_update_columns(mla_device *device, mla_stream_id which, mla_view c, mla_product product,
                        int64_t first, int64_t end, mla_strip *strip) {
  *strip = (mla_strip){.col = first, .cols = end - first};
  mla_update(device, which, c, product, strip, end > first);
}

/* Not for a thin result, nor for a small one with a long sum, which would occupy few of a GPU's
 * multiprocessors, nor where guarding the range would take longer than the product. */
static bool pays_to_pack(mla_view c, int64_t depth, mla_packing packing) {
  return mla_min(c.rows, c.cols) >= FEW && (c.rows * c.cols >= 1 << 19 || depth <= 2048) &&
         (packing.accuracy == MLA_NORMWISE || depth >= 256);
}

/* C = alpha A B + beta C, where beta is 0 or 1. */
static void multiply(mla_device *device, double alpha, mla_view a, mla_view b, double beta,
                     mla_view c, mla_packing packing) {
  const mla_product_size size = {
      c.type, packing.accuracy, c.rows, c.cols, mla_min(a.cols, packing.depth), false};
  if (mla_is_empty(c) || !fits(device, size, packing))
    return;
  if (!c.row_major) {
    multiply(device, alpha, mla_transpose(b), mla_transpose(a), beta, mla_transpose(c), packing);
    return;
  }
  if (!pays(device, size, packing) || !pays_to_pack(c, a.cols, packing)) {
    mla_gemm(device, alpha, a, b, beta, c);
    return;
  }
  if (beta == 0)
    mla_zero(device, c, MLA_ALL);
  for (int64_t k = 0; k < a.cols; k += packing.depth) {
    const int64_t depth = mla_min(packing.depth, a.cols - k);
    const mla_product product =
        mla_pack(device, alpha, mla_cols(a, k, depth), mla_adjoint(mla_rows(b, k, depth)), packing);
    mla_update_columns(device, MLA_FOREGROUND, c, product, 0, c.cols, &(mla_strip){0});
  }
}

void mla_multiply(mla_device *device, double alpha, mla_view a, mla_view b, mla_view c,
                  mla_packing packing) {
  multiply(device, alpha, a, b, 1, c, packing);
}

void mla_set_product(mla_device *device, mla_view a, mla_view b, mla_view c, mla_packing packing) {
  multiply(device, 1, a, b, 0, c, packing);
}

void mla_multiply_in_place(mla_device *device, mla_view a, mla_view b, void *scratch,
                           mla_packing packing) {
  if (packing.buffer && packing.arithmetic->reads_only_packed && a.cols <= packing.depth &&
      b.row_major && pays_to_pack(b, a.cols, packing)) {
    const mla_product product = mla_pack(device, 1, a, mla_adjoint(b), packing);
    if (product.packed) {
      mla_zero(device, b, MLA_ALL);
      mla_update_columns(device, MLA_FOREGROUND, b, product, 0, b.cols, &(mla_strip){0});
      return;
    }
  }
  mla_copy(device, b, mla_dense_like(scratch, b));
  mla_set_product(device, a, mla_dense_like(scratch, b), b, packing);
}

void *mla_take_double(mla_context *context, meshla_type type, int64_t count) {
  return mla_take_entries(context, mla_double_type(type), mla_is_single(type) ? count : 0);
}

mla_view mla_in_double(mla_device *device, mla_view v, void *buffer) {
  if (!buffer)
    return v;
  const mla_view wide = mla_dense(buffer, mla_double_type(v.type), v.rows, v.cols, v.row_major);
  mla_copy(device, v, wide);
  return wide;
}

void mla_solve_in_two(mla_device *device, mla_triangle triangle, mla_view t, int64_t n1, mla_view b,
                      mla_packing packing) {
  const int64_t n2 = t.cols - n1, first = triangle.lower ? 0 : n2, second = triangle.lower ? n1 : 0;
  const mla_view b1 = mla_rows(b, first, n1), b2 = mla_rows(b, second, n2);
  mla_solve_tile(device, triangle, mla_block(t, first, first, n1, n1), b1, packing);
  mla_multiply(device, -1, mla_block(t, second, first, n2, n1), b1, b2, packing);
  mla_solve_tile(device, triangle, mla_block(t, second, second, n2, n2), b2, packing);
}

/* Halving T leaves all but a thin diagonal of the work to the fast update. */
void mla_solve_tile(mla_device *device, mla_triangle triangle, mla_view t, mla_view b,
                    mla_packing packing) {
  const int64_t leaf = device->ops->leaf_width(t.type, triangle);
  if (t.cols <= leaf || b.cols < FEW)
    mla_trsm(device, triangle, t, b);
  else
    mla_solve_in_two(device, triangle, t, mla_ceil_div(t.cols, leaf) / 2 * leaf, b, packing);
}
